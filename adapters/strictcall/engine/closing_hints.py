"""Finds the texts that end open-ended parts of a rule, such as the "foo" of `.*foo`."""

import dataclasses
import functools
from collections.abc import Iterator

from strictcall.grammar.regex.parse import parse_whole
from strictcall.grammar.rules import (
    Chars,
    Concat,
    Either,
    Intersection,
    Lexeme,
    Pattern,
    Repeat,
    Rule,
    Text,
    Through,
)

_MOST_HINTS = 256
_LONGEST_HINT = 256


def closing_hints(start: Rule) -> list[str]:
    """Shortest first. They are guesses: the closer asks the matcher about each."""
    found = {hint for rule in _walk(start) for hint in _own_hints(rule)}
    useful = (hint for hint in found if 0 < len(hint) <= _LONGEST_HINT)
    return sorted(useful, key=lambda hint: (len(hint), hint))[:_MOST_HINTS]


def _walk(start: Rule) -> Iterator[Rule]:
    seen, waiting = {start}, [start]
    while waiting:
        yield (rule := waiting.pop())
        for field in dataclasses.fields(rule):
            value = getattr(rule, field.name)
            for child in value if isinstance(value, tuple) else [value]:
                if isinstance(child, Rule) and child not in seen:
                    seen.add(child)
                    waiting.append(child)


def _own_hints(rule: Rule) -> Iterator[str]:
    match rule:
        case Through():
            yield rule.marker
        case Pattern():
            yield from _regex_hints(rule.regex)
        case Intersection():
            yield "".join(map(_shortest, rule.rules))
        case Concat():
            for index, part in enumerate(rule.parts[:-1]):
                if isinstance(part, Pattern | Repeat | Intersection):
                    yield "".join(map(_shortest, rule.parts[index + 1 :]))


@functools.lru_cache(1024)
def _regex_hints(regex: str) -> list[str]:
    return closing_hints(_parsed(regex))


def _parsed(regex: str) -> Rule:
    try:
        return parse_whole(regex).rule
    except ValueError:  # Syntax that only the grammar engine knows gives no hints.
        return Text("")


def _shortest(rule: Rule) -> str:
    match rule:
        case Text():
            return rule.text
        case Chars():
            points = (max(low, ord("0")) for low, high in rule.ranges if high >= ord("0"))
            return chr(next(points, rule.ranges[-1][1])) if rule.ranges else ""
        case Pattern():
            return _shortest(_parsed(rule.regex))
        case Lexeme():
            return _shortest(rule.rule)
        case Concat():
            return "".join(map(_shortest, rule.parts))
        case Either():
            return min(map(_shortest, rule.options), key=len, default="")
        case Repeat() if rule.least:
            return (_shortest(rule.rule) * min(rule.least, _LONGEST_HINT))[: _LONGEST_HINT + 1]
    return ""
