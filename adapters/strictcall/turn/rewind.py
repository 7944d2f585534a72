"""Decides where to sample again after a value has failed a check."""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from strictcall.engine.job import Token
from strictcall.turn.checker import Fault, TokenRange
from strictcall.vocabulary import Vocabulary

TRIES_PER_VALUE = 32
TRIES_PER_REPLY = 256
# Nothing says which token was at fault, so the tries take turns. Another beginning changes most.
_MEMBER_MOVES = ("first", "last", "first", "any", "first", "any", "last", "drop")
# A model that gets an item wrong twice has usually run out of things to list.
_ITEM_MOVES = ("first", "drop", "first", "last", "first", "any", "first", "any")


class Backtrack(NamedTuple):
    kept: list[Token]
    # Texts that the output may not start with.
    refused: set[bytes]
    # What must follow the kept tokens.
    demanded: bytes = b""


@dataclass
class _Search:
    """The failed spellings of one value."""

    attempts: list[tuple[list[Token], TokenRange]] = field(default_factory=list)
    tries: int = 0


class Rewinder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tries = 0
        # The last fault, which is what the caller is told if no valid value is found.
        self.fault: Fault | None = None
        self._vocabulary = vocabulary
        self._searches: defaultdict[bytes, _Search] = defaultdict(_Search)
        self._search = _Search()
        self._refused: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self._random = random.Random(0)

    def note(self, tokens: list[Token], fault: Fault) -> None:
        self.fault = fault
        self._search = self._searches[self._spell(tokens[: fault.place.member])]
        self._search.attempts.append((tokens, fault.place))

    def backtrack(self, floor: int) -> Backtrack | None:
        """The next try at the last fault, keeping the first `floor` tokens. None gives up."""
        search = self._search
        while search.attempts and search.tries < TRIES_PER_VALUE and self.tries < TRIES_PER_REPLY:
            # The first attempt was the model's best guess, so half the tries start from it.
            tokens, place = search.attempts[0 if search.tries % 16 < 8 else -1]
            moves = _ITEM_MOVES if place.in_array else _MEMBER_MOVES
            move = moves[search.tries % len(moves)]
            search.tries += 1
            if place.first < floor:
                return None
            if move == "first":
                tokens, place = search.attempts[-1]
            position = self._position(move, tokens, place)
            if position is not None and position >= floor:
                self.tries += 1
                before, piece = self._spell(tokens[:position]), self._spell([tokens[position]])
                if move == "drop":
                    piece = b"".join(piece.partition(b",")[:2])
                self._refused[before].add(before + piece)
                return Backtrack(tokens[:position], self._refused[before])
        return None

    def _position(self, move: str, tokens: list[Token], place: TokenRange) -> int | None:
        if move == "drop":
            return None if tokens[place.member].forced else place.member
        chosen = [at for at in range(place.first, place.last + 1) if not tokens[at].forced]
        # A value that the grammar forced follows from a choice before it.
        chosen = chosen or [at for at in range(place.first) if not tokens[at].forced][-1:]
        # Punctuation is seldom a real choice: mostly it is just one of several tokenisations.
        words = [at for at in chosen if self._spell([tokens[at]]).strip(b' "[]{}:,')] or chosen
        if not chosen:
            return None
        if move == "first":
            return words[0]
        return self._random.choice([words[-1], chosen[-1]] if move == "last" else chosen)

    def _spell(self, tokens: list[Token]) -> bytes:
        return self._vocabulary.spell([token.id for token in tokens])
