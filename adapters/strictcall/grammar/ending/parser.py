"""An Earley parser that keeps, for each rule that is open, the shortest way to close it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.grammar.ending.lexemes import Lexemes, State, counted
from strictcall.grammar.rules import (
    Concat,
    Either,
    Lark,
    Pattern,
    Ref,
    Repeat,
    Rule,
    Shuffle,
    Substring,
    Through,
    children,
)

_COMPOUND = (Concat, Either, Ref, Repeat, Shuffle)
# No reply has room for more, and a small rule can describe a text that would fill the memory.
_LONGEST = 200_000
# Characters of a regex, or about that many in a choice's options.
_LARGE = 2_000


@dataclass(eq=False)
class _Call:
    """A rule that began at some position, and the places that go on once it ends."""

    rule: Rule
    callers: list[tuple["_Call", Any]] = field(default_factory=list)
    # The shortest text from its end to the end of the whole, once that is known.
    tail: str | None = None
    settled: bool = False


class _Grammar:
    def __init__(self) -> None:
        self.lexemes = Lexemes()
        self._shortest: dict[Rule, str | None] = {}
        self._open: set[Rule] = set()

    def shortest(self, rule: Rule) -> str | None:
        if rule not in self._shortest:
            if rule in self._open:
                return None
            self._open.add(rule)
            try:
                text = self._whole(rule)
            finally:
                self._open.remove(rule)
            # What failed only because it leads back to an open rule may yet succeed alone.
            if text is None and self._open:
                return None
            self._shortest[rule] = text
        return self._shortest[rule]

    def _whole(self, rule: Rule) -> str | None:
        if isinstance(rule, _COMPOUND):
            return self.rest(rule, _initial(rule))
        # What a grammar of the user's own needs is for the caller to find out.
        return "" if isinstance(rule, Lark) else self.lexemes.start(rule).shortest

    def rest(self, rule: Rule, state: Any) -> str | None:
        """The shortest text from `state` to the end of the rule."""
        ends, moves = _moves(rule, state)
        if ends:
            return ""
        match rule:
            case Concat():
                parts = [self.shortest(part) for part in rule.parts[state:]]
            case Repeat():
                text = self.shortest(rule.rule)
                return (
                    text and (text * min(rule.least - state, _LONGEST // len(text) + 1))[:_LONGEST]
                )
            case Shuffle() if needed := _needed(rule, state[0]):
                parts = [self.shortest(it) for part in needed for it in (rule.separator, part)]
                parts = parts if state[1] == "after" else parts[1:]
            case _:
                options = [self.shortest(child) for child, _ in moves]
                return min((it for it in options if it is not None), key=len, default=None)
        return None if None in parts else "".join(filter(None, parts))[:_LONGEST]

    def tail(self, call: _Call) -> str | None:
        # No rule is left-recursive, so callers form no cycle.
        waiting = [call]
        while waiting:
            top = waiting[-1]
            if unsettled := [caller for caller, _ in top.callers if not caller.settled]:
                waiting += unsettled
                continue
            if waiting.pop().settled:
                continue
            top.settled = True
            for caller, state in top.callers:
                if caller.tail is not None and (rest := self.rest(caller.rule, state)) is not None:
                    top.tail = _shorter(top.tail, rest + caller.tail)
        return call.tail


@dataclass(frozen=True)
class Position:
    """A place in a rule's text. It reads the rule as a whole, so it may allow more than a lexer."""

    _grammar: _Grammar
    _scanning: tuple[tuple[_Call, State], ...]
    _complete: bool

    @staticmethod
    def start(rule: Rule) -> "Position":
        """It does the slow work now, since what follows runs on the thread that serves everyone."""
        grammar, root = _Grammar(), _Call(Concat((rule,)), tail="", settled=True)
        for lexeme in filter(_is_large, _lexemes(rule)):
            grammar.shortest(lexeme)
        position = _predict(grammar, [], [(root, 0)])
        position.ending()
        return position

    def limit_work(self, more: int, most: int) -> None:
        """From now on a search raises `TooLargeError` after `more` steps than it had left."""
        lexemes = self._grammar.lexemes
        lexemes.fuel = min(lexemes.fuel + more, most)

    def after(self, text: str) -> "Position":
        position = self
        for char in text:
            scanning = [(call, it) for call, at in position._scanning if (it := at.after(char))]
            ended = [place for call, state in scanning if state.final for place in call.callers]
            position = _predict(self._grammar, scanning, ended)
        return position

    def ending(self) -> str | None:
        """The shortest text that completes the rule, or None if none is known."""
        best = "" if self._complete else None
        try:
            for call, state in () if self._complete else self._scanning:
                tail = self._grammar.tail(call)
                if tail is not None and (best is None or len(tail) < len(best)):
                    rest = state.shortest
                    best = best if rest is None else _shorter(best, rest + tail)
        except RecursionError:
            return None
        return best


def _predict(
    grammar: _Grammar, scanning: list[tuple[_Call, State]], waiting: list[tuple[_Call, Any]]
) -> Position:
    calls: dict[Rule, _Call] = {}
    seen: set[tuple[_Call, Any]] = set()
    # The calls that began here and matched nothing.
    ended: set[_Call] = set()
    complete = False
    while waiting:
        if (place := waiting.pop()) in seen:
            continue
        seen.add(place)
        call, state = place
        ends, moves = _moves(call.rule, state)
        if ends and call not in ended:
            ended.add(call)
            complete = complete or not call.callers
            waiting += call.callers
        for rule, following in moves:
            if (child := calls.get(rule)) is None:
                calls[rule] = child = _Call(rule)
                if isinstance(rule, _COMPOUND):
                    waiting.append((child, _initial(rule)))
                elif isinstance(rule, Lark):
                    ended.add(child)
                else:
                    scanning.append((child, start := grammar.lexemes.start(rule)))
                    ended.update([child] if start.final else [])
            child.callers.append((call, following))
            if child in ended:
                waiting.append((call, following))
    return Position(grammar, tuple(scanning), complete)


def _lexemes(start: Rule) -> Iterator[Rule]:
    rules, seen = [start], {start}
    for rule in rules:
        checkpoint()
        if not isinstance(rule, _COMPOUND):
            yield rule
            continue
        for part in children(rule):
            if part not in seen:
                seen.add(part)
                rules.append(part)


def _is_large(rule: Rule) -> bool:
    if isinstance(rule, Pattern | Through):
        return len(rule.regex) > _LARGE
    parts = children(rule)
    return isinstance(rule, Substring) or len(parts) > _LARGE // 8 or any(map(_is_large, parts))


def _initial(rule: Rule) -> Hashable:
    return ((0,) * len(rule.chains), "start") if isinstance(rule, Shuffle) else 0


def _moves(rule: Rule, state: Any) -> tuple[bool, list[tuple[Rule, Hashable]]]:
    """Whether a compound rule may end in `state`, and each child that may come, with its sequel."""
    match rule:
        case Concat():
            return state == len(rule.parts), [
                (it, state + 1) for it in rule.parts[state : state + 1]
            ]
        case Repeat():
            more = [] if state == rule.most else [(rule.rule, counted(rule, state))]
            return state >= rule.least, [*more]
        case Either():
            return state == 1, [] if state else [(option, 1) for option in rule.options]
        case Ref():
            return state == 1, [] if state else [(rule.rule, 1)]
    assert isinstance(rule, Shuffle)
    passed, phase = state
    ends = phase != "before" and not _needed(rule, passed)
    if phase == "after":
        return ends, [(rule.separator, (passed, "before"))]
    moves: list[tuple[Rule, Hashable]] = [(rule.extra, (passed, "after"))] if rule.extra else []
    for number, chain in enumerate(rule.chains):
        for at in range(passed[number], len(chain)):
            following = (*passed[:number], at + 1, *passed[number + 1 :])
            moves.append((chain[at].rule, (following, "after")))
            if chain[at].required:
                break
    return ends, moves


def _needed(rule: Shuffle, passed: tuple[int, ...]) -> list[Rule]:
    chains = zip(rule.chains, passed, strict=True)
    return [part.rule for chain, at in chains for part in chain[at:] if part.required]


def _shorter(first: str | None, second: str) -> str:
    return first if first is not None and len(first) <= len(second) else second
