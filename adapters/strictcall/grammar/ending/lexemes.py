"""Automata for regular rules. Only the states that are visited get built."""

from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

from strictcall.grammar.regex import chars
from strictcall.grammar.regex.automaton import partition
from strictcall.grammar.regex.chars import Ranges
from strictcall.grammar.regex.plain import NotRegularError, unfold
from strictcall.grammar.rules import Chars, Concat, Either, Intersection, Repeat, Rule

_MAX_SEARCH = 20_000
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
        while waiting:
            if (rest := waiting.pop()) in seen:
                continue
            seen.add(rest)
            if rest is not None:
                waiting += self._step(*rest, moves)
        return None in seen, moves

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
                return [(option, rest) for option in frame.options]
            case Repeat():
                return [(_Count(frame, 0), rest)]
            case _Count(rule, done):
                following = _Count(rule, counted(rule, done))
                more: list[_Rest] = [] if done == rule.most else [(rule.rule, (following, rest))]
                return more + [rest] * (done >= rule.least)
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
                return [rest] * ends
        if frame not in self._unfolded:
            try:
                self._unfolded[frame] = unfold(frame)
            except NotRegularError:
                self._unfolded[frame] = Either(())
        return [(self._unfolded[frame], rest)]


class State:
    def __init__(self, lexemes: Lexemes, rests: frozenset[_Rest]) -> None:
        self._lexemes = lexemes
        self.final, self._moves = lexemes.expand(rests)
        self._after: dict[str, State | None] = {}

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
        waiting, seen = deque([(self, "")]), {self}
        while waiting and len(seen) < _MAX_SEARCH:
            state, text = waiting.popleft()
            if state.final:
                return text
            for (_, char), following in sorted(
                ((_pick(ranges), it) for ranges, it in state.moves), key=lambda move: move[0]
            ):
                if following not in seen:
                    seen.add(following)
                    waiting.append((following, text + char))
        return None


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
