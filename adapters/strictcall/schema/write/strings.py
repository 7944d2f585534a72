"""Spells the strings of a shape: between quotes with escapes, or raw."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from strictcall.grammar.backends.llguidance import is_empty
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.anchors import lengths
from strictcall.grammar.regex.parse import ParsedRegex
from strictcall.grammar.regex.write import write
from strictcall.grammar.rules import (
    EMPTY,
    Chars,
    Concat,
    Either,
    Intersection,
    Lexeme,
    Pattern,
    Repeat,
    Rule,
    Text,
    UserRegex,
)
from strictcall.schema.quotes.passages import Passages
from strictcall.schema.shapes import String

_SHORT = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\\": "\\"}
_CONTROLS = ((0, 31),)
# JavaScript and Python disagree on whether . and \s match these, so a pattern never admits them.
_DISPUTED = chars.of("\u2028\u2029\ufeff")
# A pattern with no longer text, such as that of a date, needs no guard on its cost.
_CHEAP_LENGTH = 64
_HEX = "[0-9a-fA-F]"
# Any one character. Half of a surrogate pair is none.
_UNICODE_ESCAPE = (
    rf"u(?:[0-9a-cA-Ce-fE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
)


def quoted(shape: String, quote: str) -> Rule:
    """With JSON's escapes. Where a pattern or an exclusion applies, only the necessary ones."""
    table = _escapes(quote)
    if shape.choices is not None:
        texts = [Text(quote + choice.translate(table) + quote) for choice in shape.choices]
        return Lexeme(texts[0] if len(texts) == 1 else Either(tuple(texts)))
    if shape.patterns or shape.banned or shape.excluded:
        body = _body(shape, quote)
    else:
        plain = chars.spell(chars.minus(chars.ALL, _escaped(quote)))
        escape = f"[{quote}\\\\bfnrt]|{_UNICODE_ESCAPE}"
        body = Repeat(Pattern(rf"{plain}|\\(?:{escape})"), shape.least, shape.most)
    return Lexeme(Concat((Text(quote), body, Text(quote))))


def raw(shape: String, closer: str, without: tuple[str, ...]) -> Rule:
    """With no escapes, followed by `closer`, which occurs nowhere earlier."""
    if shape.choices is not None:
        texts = (
            Text(choice + closer)
            for choice in shape.choices
            if (choice + closer).find(closer) == len(choice)
            and not any(text in choice for text in without)
        )
        return Lexeme(Either(tuple(texts)))
    anything = Pattern("(?s:.*)")
    body = _body(shape, None)
    if without:
        body = Intersection((body, Pattern("(?s:.*)", without)))
    early = Concat((anything, Text(closer), Pattern("(?s:.+)")))
    return Intersection((Concat((body, Text(closer))),), (early,))


def has_instance(shape: String) -> bool:
    """False only if no string fits."""
    if shape.choices is not None:
        return bool(shape.choices)
    if shape.most is not None and shape.least > shape.most:
        return False
    if not shape.patterns and not shape.banned and shape.most is None:
        return True
    if passages := _passages(shape):
        if passages.sources.longest < max(shape.least, 1) or shape.most == 0:
            return False
        limited = len(shape.patterns) > 1 or shape.banned or shape.excluded
        return not (limited and is_empty(_body(shape, None), quotes=True))
    if any(
        a[: len(b)] != b[: len(a)]
        for a, b in itertools.combinations(map(_start, shape.patterns), 2)
    ):
        return False
    if shape.excluded and shape.most is None and not shape.banned and len(shape.patterns) == 1:
        # A few exclusions cannot use up strings of every length.
        shape = replace(shape, excluded=()) if _lengths(shape.patterns[0])[1] == math.inf else shape
    body = _body(shape, None)
    simple = isinstance(body, Repeat) or (
        isinstance(body, Pattern) and chars.spell(()) not in body.regex
    )
    quotes = any(isinstance(it, Passages) for it in shape.banned)
    return simple or not is_empty(body, quotes=quotes)


def _passages(shape: String) -> Passages | None:
    return next((it for it in shape.patterns if isinstance(it, Passages)), None)


@functools.lru_cache(512)
def _start(pattern: ParsedRegex) -> tuple[int, ...]:
    """The characters that every match starts with."""
    points, waiting = [], [pattern.rule]
    while waiting:
        if isinstance(rule := waiting.pop(), Concat):
            waiting += reversed(rule.parts)
        elif isinstance(rule, Chars) and chars.single(rule.ranges):
            points.append(rule.ranges[0][0])
        elif rule is not EMPTY:
            break
    return tuple(points)


def _body(shape: String, quote: str | None) -> Rule:
    table = _escapes(quote) if quote else {}
    # What is ruled out is known in one spelling only.
    any_spelling = bool(quote) and not (shape.banned or shape.excluded)

    # Sources stay out of the caches below, which would keep them alive.
    def spelled(pattern: ParsedRegex) -> Rule:
        if isinstance(pattern, Passages):
            return pattern.sources.rule(table, ascii_too=any_spelling)
        return _spelled(pattern, quote)

    rules = list(map(spelled, shape.patterns))
    spans = [(1, math.inf) if isinstance(it, Passages) else _lengths(it) for it in shape.patterns]
    least = shape.least if all(low < shape.least for low, _ in spans) else 0
    most = (
        shape.most if shape.most is not None and all(shape.most < it for _, it in spans) else None
    )
    if least or most is not None or not rules:
        rules.append(Repeat(Pattern(_spelling(quote)(chars.ALL)), least, most))
    excluded = list(map(spelled, shape.banned))
    if shape.excluded:
        excluded.append(Either(tuple(Text(text.translate(table)) for text in shape.excluded)))
    return Intersection(tuple(rules), tuple(excluded)) if len(rules + excluded) > 1 else rules[0]


@functools.lru_cache(512)
def _lengths(pattern: ParsedRegex) -> tuple[int, float]:
    return lengths(pattern.rule)


@functools.lru_cache(512)
def _spelled(pattern: ParsedRegex, quote: str | None) -> Pattern:
    regex = write(pattern.rule, _spelling(quote))
    return Pattern(regex if _lengths(pattern)[1] <= _CHEAP_LENGTH else UserRegex(regex))


def _spelling(quote: str | None) -> Callable[[chars.Ranges], str]:
    return functools.partial(_spell, quote)


@functools.lru_cache(512)
def _spell(quote: str | None, ranges: chars.Ranges) -> str:
    ranges = chars.minus(ranges, _DISPUTED) or ranges
    if not quote or not (escaped := chars.common(ranges, _escaped(quote))):
        return chars.spell(ranges)
    table = _escapes(quote)
    tails = [table[point][1:] for low, high in escaped for point in range(low, high + 1)]
    options = []
    for start in ("", "u000", "u001"):
        if ends := "".join(tail[-1] for tail in tails if tail[:-1] == start):
            options.append(start + chars.spell(chars.of(ends)))
    plain = chars.minus(ranges, escaped)
    return rf"(?:{chars.spell(plain) + '|' if plain else ''}\\(?:{'|'.join(options)}))"


@functools.cache
def _escaped(quote: str) -> chars.Ranges:
    return chars.merge(_CONTROLS + chars.of(quote + "\\"))


@functools.cache
def _escapes(quote: str) -> dict[int, str]:
    table = {point: f"\\u{point:04x}" for point in range(32)}
    return table | {ord(char): "\\" + name for char, name in {**_SHORT, quote: quote}.items()}
