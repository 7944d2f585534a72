"""Sets of characters, as sorted ranges of code points."""

import bisect
import functools
import operator
from collections.abc import Iterable

import numpy as np
import regex as unicode_regex

from strictcall.grammar.rules import Chars, Repeat

Ranges = tuple[tuple[int, int], ...]

# Surrogates are no characters: they cannot be written as UTF-8.
ALL: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))
ANY_CHAR = Chars(ALL)
ANY_TEXT = Repeat(ANY_CHAR)


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def of(text: str) -> Ranges:
    return merge((ord(char), ord(char)) for char in text)


def minus(ranges: Ranges, removed: Ranges) -> Ranges:
    kept = []
    for low, high in ranges:
        at = bisect.bisect_left(removed, low, key=operator.itemgetter(1))
        while at < len(removed) and removed[at][0] <= high:
            start, end = removed[at]
            if start > low:
                kept.append((low, start - 1))
            low, at = end + 1, at + 1
        if low <= high:
            kept.append((low, high))
    return tuple(kept)


def common(first: Ranges, second: Ranges) -> Ranges:
    return minus(first, minus(first, second))


def with_other_case(ranges: Ranges) -> Ranges:
    points, others = _case_pairs()
    found = [
        (other, other)
        for low, high in ranges
        for other in others[bisect.bisect_left(points, low) : bisect.bisect_right(points, high)]
        if not low <= other <= high
    ]
    return merge([*ranges, *found])


@functools.cache
def _case_pairs() -> tuple[list[int], list[int]]:
    swapped = ((point, chr(point).swapcase()) for point in range(0x3000))
    pairs = {point: ord(text) for point, text in swapped if len(text) == 1 and ord(text) != point}
    return list(pairs), list(pairs.values())


def single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][0] == ranges[0][1]


@functools.lru_cache(4096)
def spell(ranges: Ranges) -> str:
    """A regex for one character of the set."""
    if not ranges:
        return r"[^\x00-\x{10ffff}]"
    if single(ranges):
        return _point(ranges[0][0])
    others = minus(ALL, ranges)
    if not others:
        return "(?s:.)"
    negated = ranges[-1][1] == ALL[-1][1]
    listed = (
        _point(low) if low == high else f"{_point(low)}-{_point(high)}"
        for low, high in (others if negated else ranges)
    )
    return f"[{'^' if negated else ''}{''.join(listed)}]"


def _point(point: int) -> str:
    if point < 128:
        return chr(point) if chr(point).isalnum() else f"\\x{point:02x}"
    return f"\\x{{{point:x}}}"


def spell_portably(ranges: Ranges) -> str:
    spelled = "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges)
    return f"[{spelled}]" if ranges else r"[^\s\S]"


@functools.lru_cache(64)
def unicode_class(source: str) -> Ranges:
    runs = unicode_regex.finditer(f"{source}+", _every_character())
    return common(tuple((run.start(), run.end() - 1) for run in runs), ALL)


@functools.cache
def _every_character() -> str:
    points = np.arange(0x110000, dtype="<u4").tobytes()
    return points.decode("utf-32-le", errors="surrogatepass")
