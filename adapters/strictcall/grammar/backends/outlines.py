"""Runs regular rules on outlines-core, which indexes every token in every state beforehand."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import outlines_core

from strictcall.errors import GenerationError, GrammarError, GrammarStepError
from strictcall.grammar.backends.thread import on_own_thread
from strictcall.grammar.matcher import Mask, unpack_mask
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.automaton import MAX_STATES, TooLargeError, determinise
from strictcall.grammar.regex.plain import NotRegularError, plain
from strictcall.grammar.regex.write import write
from strictcall.grammar.rules import Concat, Either, Pattern, Rule, Text
from strictcall.vocabulary import Vocabulary

# An index takes time for each token in each state, and memory where most tokens are allowed.
_MAX_VISITS = 400_000_000
_MAX_ENTRIES = 10_000_000
_SMALL_LENGTH = 200
_SMALL_STATES = 64
_LETTERS = chars.of("aeiost")
# How many forced tokens at the end a longer token may replace.
_LOOK_BACK = 4
# outlines-core also builds an automaton that finds the regex anywhere in a text, which can take
# exponential time. A first character that occurs nowhere else prevents that. Unicode reserves this
# one for such uses.
_START = "\U0010ffff"


class Outlines:
    """outlines-core's view of one vocabulary, in which the tokens `markers` count as text."""

    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        self.vocabulary = vocabulary
        self.markers = markers
        self.lengths = np.array([len(piece) for piece in vocabulary.pieces])
        self.bytes = np.array(list(vocabulary.byte_tokens.values()))
        hidden = (vocabulary.control - markers) | vocabulary.ends
        tokens = defaultdict(list)
        for token, piece in enumerate(vocabulary.pieces):
            if piece and token not in hidden:
                tokens[piece].append(token)
        tokens[_START.encode()] = [len(self.lengths)]
        self._tokens = outlines_core.Vocabulary(min(vocabulary.ends), dict(tokens))

    def compile(self, rule: Rule) -> "OutlinesMatcher":
        try:
            regular = plain(rule)
            self._check_size(regular)
            # Without the anchor, it stops at the first match.
            regex = rf"{_START}(?:{write(regular, _spell)})\z"
            index = on_own_thread(lambda: outlines_core.Index(regex, self._tokens))
        except (TooLargeError, RecursionError):
            raise _refusal("its index would be too large") from None
        except (NotRegularError, ValueError) as error:
            raise _refusal(f"{error!s:.300}") from None
        start = index.get_next_state(index.get_initial_state(), len(self.lengths))
        if start is None:
            raise _refusal("it matches no text")
        return OutlinesMatcher(_Index(index, self), start)

    def _check_size(self, rule: Rule) -> None:
        states, wide = _measure(rule, MAX_STATES)
        size = max(len(self.lengths), 10_000)
        if states * size > _MAX_VISITS or wide * size > _MAX_ENTRIES:
            raise TooLargeError


def is_small(rule: Rule) -> bool:
    """Whether it is a short pattern or choice, whose index is quick to build and to keep."""
    if _length(rule) > _SMALL_LENGTH:
        return False
    try:
        regular = plain(rule)
        states, wide = _measure(regular, _SMALL_STATES)
    except (NotRegularError, TooLargeError):
        return False
    # An index keeps the ways that lead to an empty class, so a reply could get stuck in one.
    return states <= _SMALL_STATES and not wide and chars.spell(()) not in write(regular, _spell)


def _length(rule: Rule, depth: int = 4) -> float:
    match rule:
        case Text():
            return len(rule.text)
        case Pattern() if not rule.without:
            return len(rule.regex)
        case Concat() if depth:
            return sum(_length(part, depth - 1) for part in rule.parts)
        case Either() if depth:
            return sum(_length(option, depth - 1) for option in rule.options)
    return math.inf


def _measure(rule: Rule, limit: int) -> tuple[int, int]:
    """About how many states its index has, and in how many of them most words are allowed."""
    states = wide = 0
    for moves in determinise([rule], limit=limit).moves:
        allowed = chars.merge(span for ranges in moves.values() for span in ranges)
        # A character of several bytes passes through states of its own, which near ranges share.
        long = [span for span in allowed if span[1] > 0x7F]
        blocks = {(shift, edge >> shift) for span in long for edge in span for shift in (6, 12, 18)}
        states += 1 + min(4 * len(long), len(blocks))
        wide += chars.common(allowed, _LETTERS) == _LETTERS
    return states, wide


def _spell(ranges: chars.Ranges) -> str:
    return chars.spell(chars.minus(ranges, chars.of(_START)))


def _refusal(reason: str) -> GrammarError:
    return GrammarError(
        f'backend="outlines" cannot run this constraint: {reason}. Use backend="auto".'
    )


class _Index:
    """An index, and what its matchers have worked out so far."""

    def __init__(self, index: outlines_core.Index, engine: Outlines) -> None:
        self.native = index
        self.vocabulary = engine.vocabulary
        self._engine = engine
        self._masks: dict[int, bytes] = {}
        self._forced: dict[int, list[int]] = {}

    def mask(self, state: int) -> Mask:
        size = len(self.vocabulary.pieces)
        if state not in self._masks:
            mask = np.zeros(size, dtype=np.bool_)
            mask[self.native.get_allowed_tokens(state) or []] = True
            mask[list(self.vocabulary.ends)] = self.native.is_final_state(state)
            self._masks[state] = np.packbits(mask, bitorder="little").tobytes()
        return unpack_mask(self._masks[state], size)

    def forced(self, state: int) -> list[int]:
        if state not in self._forced:
            data = self._forced_bytes(state)
            tokens = self.vocabulary.encode_exactly(data, self._engine.markers) if data else []
            self._forced[state] = self._settled(state, tokens, len(data))
        return self._forced[state]

    def _forced_bytes(self, state: int) -> bytes:
        data, seen = b"", set()
        while not self.native.is_final_state(state):
            if state in seen:
                raise GrammarStepError(
                    'With backend="outlines" this constraint forces text that never ends: it has '
                    'a class that matches nothing, or only U+10FFFF. Use backend="auto".'
                )
            seen.add(state)
            allowed = self._engine.bytes[self.mask(state)[self._engine.bytes]]
            if len(allowed) != 1:
                break
            data += self.vocabulary.pieces[allowed[0]]
            state = self.native.get_next_state(state, int(allowed[0]))
        return data

    def _settled(self, state: int, tokens: list[int], size: int) -> list[int]:
        """Leaves out the last tokens if a longer one may reach past the forced text."""
        for count, token in enumerate(tokens):
            near_end = len(tokens) - count <= _LOOK_BACK
            if near_end and self._engine.lengths[self.mask(state)].max(initial=0) > size:
                return tokens[:count]
            size -= len(self.vocabulary.pieces[token])
            if (state := self.native.get_next_state(state, token)) is None:
                return tokens[:count]
        return tokens


class OutlinesMatcher:
    def __init__(self, index: _Index, state: int) -> None:
        self._index = index
        self._state = state

    def allows(self, token: int) -> bool:
        if token in self._index.vocabulary.ends:
            return self.complete()
        return self._index.native.get_next_state(self._state, token) is not None

    def mask(self) -> Mask:
        return self._index.mask(self._state)

    def forced(self) -> list[int]:
        return list(self._index.forced(self._state))

    def advance(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            if not self.allows(token):
                raise GenerationError(f"The grammar does not allow token {token} here.")
            if token not in self._index.vocabulary.ends:
                self._state = self._index.native.get_next_state(self._state, token)

    def complete(self) -> bool:
        return bool(self._index.native.is_final_state(self._state))

    def finished(self) -> bool:
        ends = len(self._index.vocabulary.ends)
        return self.complete() and int(np.count_nonzero(self.mask())) == ends

    def copy(self) -> "OutlinesMatcher":
        return OutlinesMatcher(self._index, self._state)
