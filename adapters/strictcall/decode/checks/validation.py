"""Samples a value again that its schema, a validator or the sources of a quote have refused."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from strictcall.decode.checks import Backtrack, Check, State
from strictcall.decode.reader import ReplyBuffer
from strictcall.decode.values import TokenRange, ValidationFailure
from strictcall.engine.job import Token
from strictcall.errors import InvalidResultError
from strictcall.vocabulary import Vocabulary

TRIES_PER_VALUE = 32
TRIES_PER_REPLY = 256
# Nothing says which token was at failure, so the tries take turns. Another beginning changes most.
_MEMBER_MOVES = ("first", "last", "first", "any", "first", "any", "last", "drop")
# A model that gets an item wrong twice has usually run out of things to list.
_ITEM_MOVES = ("first", "drop", "first", "last", "first", "any", "first", "any")


@dataclass
class _Search:
    """The failed spellings of one value."""

    attempts: list[tuple[list[Token], TokenRange]] = field(default_factory=list)
    tries: int = 0


class ValidationCheck(Check):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tries = 0
        # The last one, which is what the caller is told if no valid value is found.
        self._failure: ValidationFailure | None = None
        self._vocabulary = vocabulary
        self._searches: defaultdict[bytes, _Search] = defaultdict(_Search)
        self._search = _Search()
        self._refused: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self._random = random.Random(0)

    def examine(self, state: State) -> Backtrack | None:
        if failure := state.buffer.failure:
            tokens, self._failure = state.buffer.tokens, failure
            self._search = self._searches[self._spell(tokens[: failure.place.member])]
            self._search.attempts.append((tokens, failure.place))
        elif state.end != "stuck":
            return None
        if self._failure is None:
            raise InvalidResultError(
                "No token is left that the grammar, allowed_token_ids and logit_bias all allow."
            )
        if backtrack := self._backtrack(state.floor):
            return backtrack
        tried = f" Sampling it again {self._tries} times did not help." if self._tries else ""
        raise InvalidResultError(f"{self._failure.reason.rstrip('.')}.{tried}")

    def held_from(self, buffer: ReplyBuffer) -> int | None:
        return buffer.document.reader.held_from if buffer.document else None

    def _backtrack(self, floor: int) -> Backtrack | None:
        """The next try at the last failure, keeping the first `floor` tokens. None gives up."""
        search = self._search
        while search.attempts and search.tries < TRIES_PER_VALUE and self._tries < TRIES_PER_REPLY:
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
                self._tries += 1
                before, piece = self._spell(tokens[:position]), self._spell([tokens[position]])
                if move == "drop":
                    piece = b"".join(piece.partition(b",")[:2])
                self._refused[before].add(before + piece)
                return Backtrack(tokens[:position], self._refused[before], resamples=True)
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
