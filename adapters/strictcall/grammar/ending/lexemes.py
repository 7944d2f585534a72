"""Automata for regular rules. Only the states that are visited get built."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.grammar.ending.words import Words, gather_words
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.automaton import TooLargeError, partition
from strictcall.grammar.regex.chars import Ranges
from strictcall.grammar.regex.plain import NotRegularError, unfold
from strictcall.grammar.rules import (
    Chars,
    Concat,
    Either,
    Intersection,
    Repeat,
    Rule,
    Substring,
    either,
)

# States that a search may visit off the straight way, and the longest text that it looks for.
_MAX_DETOURS = 400
_LONGEST = 5_000
_FEW_OPTIONS = 16
_PREFERRED = (chars.merge([(48, 57), (97, 122)]), ((33, 126),), ((32, 126),), ((0xC0, 0xD7FF),))

# What is left to match: None, or the next frame and the rest.
_Rest = tuple[Any, "_Rest"] | None


class _Count(NamedTuple):
    rule: Repeat
    done: int


class _Product(NamedTuple):
    needed: tuple["State", ...]
    unwanted: tuple["State", ...]


class Lexemes:
    def __init__(self) -> None:
        self._states: dict[frozenset[_Rest], State] = {}
        self._unfolded: dict[Rule, Rule] = {}
        self._least: dict[Rule, int] = {}
        self._split: dict[Either, list[Rule | Words]] = {}
        # Steps that may still be taken.
        self.fuel = math.inf

    def start(self, rule: Rule) -> "State":
        return self.state(frozenset({(rule, None)}))

    def state(self, rests: frozenset[_Rest]) -> "State":
        if rests not in self._states:
            self._states[rests] = State(self, rests)
        return self._states[rests]

    def expand(self, rests: frozenset[_Rest]) -> tuple[bool, list[tuple[Ranges, _Rest]]]:
        """Whether the text may end here, and the characters that may come next."""
        moves: list[tuple[Ranges, _Rest]] = []
        waiting, seen = list(rests), set()
        fewest: dict[_Rest, int] = {}
        while waiting:
            if (rest := waiting.pop()) in seen:
                continue
            seen.add(rest)
            checkpoint()
            self.fuel -= 1
            if self.fuel < 0:
                raise TooLargeError
            if rest and isinstance(count := rest[0], _Count) and not self.least(count):
                # Once a repeat may end, a higher count allows nothing more than a lower one.
                if fewest.get((count.rule, rest[1]), count.done + 1) <= count.done:
                    continue
                fewest[count.rule, rest[1]] = count.done
            if rest is not None:
                waiting += self._step(*rest, moves)
        return None in seen, moves

    def least(self, frame: Any) -> int:
        """No text of the frame is shorter."""
        match frame:
            case _Count(rule, done):
                return max(rule.least - done, 0) * self.least(rule.rule)
            case _Product(needed):
                return max(state.least for state in needed)
            case Words():
                return frame.least
        if frame not in self._least:
            self._least[frame] = self._measure(frame)
        return self._least[frame]

    def _measure(self, rule: Rule) -> int:
        match rule:
            case Chars():
                return 1
            case Concat():
                return sum(map(self.least, rule.parts))
            case Either():
                return min(map(self.least, self._options(rule)), default=_LONGEST + 1)
            case Repeat():
                return rule.least and rule.least * self.least(rule.rule)
            case Intersection():
                return max(map(self.least, rule.rules))
        return self.least(self._unfold(rule))

    def _options(self, rule: Either) -> Sequence[Rule | Words]:
        if len(rule.options) <= _FEW_OPTIONS:
            return rule.options
        if rule not in self._split:
            self._split[rule] = gather_words(rule.options)
        return self._split[rule]

    def _unfold(self, rule: Rule) -> Rule:
        if rule not in self._unfolded:
            try:
                self._unfolded[rule] = (
                    _any_run(rule) if isinstance(rule, Substring) else unfold(rule)
                )
            except NotRegularError:
                self._unfolded[rule] = Either(())
        return self._unfolded[rule]

    def _step(self, frame: Any, rest: _Rest, moves: list[tuple[Ranges, _Rest]]) -> list[_Rest]:
        match frame:
            case Chars():
                moves.append((frame.ranges, rest))
                return []
            case Concat():
                for part in reversed(frame.parts):
                    rest = (part, rest)
                return [rest]
            case Either():
                return [(option, rest) for option in self._options(frame)]
            case Words():
                moves += ((chars.of(char), (after, rest)) for char, after in frame.branches)
                return [] if frame.least else [rest]
            case Repeat():
                return [(_Count(frame, 0), rest)]
            case _Count(rule, done):
                following = _Count(rule, counted(rule, done))
                more: list[_Rest] = [] if done == rule.most else [(rule.rule, (following, rest))]
                return more if self.least(frame) else [*more, rest]
            case Intersection():
                needed, unwanted = (
                    tuple(map(self.start, it)) for it in (frame.rules, frame.excluded)
                )
                return [(_Product(needed, unwanted), rest)]
            case _Product(needed, unwanted):
                moves += (
                    (ranges, (following, rest)) for ranges, following in _product_moves(frame)
                )
                ends = all(it.final for it in needed) and not any(it.final for it in unwanted)
                return [rest] if ends else []
        return [(self._unfold(frame), rest)]


class State:
    def __init__(self, lexemes: Lexemes, rests: frozenset[_Rest]) -> None:
        self._lexemes = lexemes
        self._rests = rests
        self._after: dict[str, State | None] = {}

    @cached_property
    def least(self) -> int:
        return min(sum(map(self._lexemes.least, _frames(rest))) for rest in self._rests)

    @cached_property
    def _expanded(self) -> tuple[bool, list[tuple[Ranges, _Rest]]]:
        return self._lexemes.expand(self._rests)

    @property
    def final(self) -> bool:
        return self.least == 0 and self._expanded[0]

    @property
    def _moves(self) -> list[tuple[Ranges, _Rest]]:
        return self._expanded[1]

    @cached_property
    def moves(self) -> list[tuple[Ranges, "State"]]:
        numbered = [(ranges, number) for number, (ranges, _) in enumerate(self._moves)]
        return [
            (tuple(ranges), self._lexemes.state(frozenset(self._moves[it][1] for it in numbers)))
            for numbers, ranges in partition(numbered)
        ]

    def after(self, char: str) -> "State | None":
        if char not in self._after:
            point = ord(char)
            rests = frozenset(rest for ranges, rest in self._moves if _holds(ranges, point))
            self._after[char] = self._lexemes.state(rests) if rests else None
        return self._after[char]

    @cached_property
    def shortest(self) -> str | None:
        """Where many patterns meet, the shortest is too hard to find, and a short one has to do."""
        if self.least > _LONGEST:
            return None
        text = self._search(lambda size, state: size + state.least)
        return self._search(lambda size, state: state.distance) if text is None else text

    @cached_property
    def distance(self) -> int:
        """Like `least`, but as if the parts of an intersection shared no characters."""

        def measure(frame: Any) -> int:
            if isinstance(frame, _Product):
                return sum(state.distance for state in frame.needed)
            least = self._lexemes.least
            return sum(map(least, frame.rules)) if isinstance(frame, Intersection) else least(frame)

        return min(sum(map(measure, _frames(rest))) for rest in self._rests)

    def _search(self, cost: Callable[[int, "State"], int]) -> str | None:
        """Of equal ways it takes the furthest, then the plainest character."""
        order = itertools.count()
        waiting, seen = [(0, 0, 0, "", next(order), self)], set[State]()
        while waiting and len(seen) < self.least + _MAX_DETOURS:
            checkpoint()
            _, _, _, text, _, state = heapq.heappop(waiting)
            if state.final:
                return text
            if state not in seen:
                seen.add(state)
                for ranges, after in state.moves:
                    (rank, char), size = _pick(ranges), len(text) + 1
                    entry = (cost(size, after), -size, rank, text + char, next(order), after)
                    heapq.heappush(waiting, entry)
        return None


def _any_run(rule: Substring) -> Rule:
    """More than the rule allows, and far smaller. The matcher refuses an ending that is wrong."""
    pieces = set[str]().union(*rule.rows)
    escapes = {piece for piece in pieces if piece.startswith("\\")}
    return Repeat(either(Chars(chars.of("".join(pieces - escapes))), *sorted(escapes)), 1)


def _frames(rest: _Rest) -> Iterator[Any]:
    while rest:
        frame, rest = rest
        yield frame


def counted(rule: Repeat, done: int) -> int:
    """The count after one more. With no upper bound, all counts from the lower one up are alike."""
    return min(done + 1, rule.least) if rule.most is None else done + 1


def _product_moves(product: _Product) -> list[tuple[Ranges, _Product]]:
    states, size = product.needed + product.unwanted, len(product.needed)
    moves = [(part, *move) for part, state in enumerate(states) for move in state.moves]
    found = []
    for numbers, ranges in partition([(move[1], number) for number, move in enumerate(moves)]):
        following = tuple(moves[number][2] for number in sorted(numbers))
        if sum(moves[number][0] < size for number in numbers) == size:
            found.append((tuple(ranges), _Product(following[:size], following[size:])))
    return found


def _holds(ranges: Ranges, point: int) -> bool:
    return any(low <= point <= high for low, high in ranges)


def _pick(ranges: Ranges) -> tuple[int, str]:
    """The plainest character of a set, with its rank."""
    for rank, preferred in enumerate(_PREFERRED):
        for low, high in ranges:
            for start, end in preferred:
                if low <= end and start <= high:
                    return rank, chr(max(low, start))
    return len(_PREFERRED), chr(ranges[0][0])
