"""Finds passages in a text, whatever white space stands between their words."""

import bisect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

_WHITE_SPACE = re.compile(r"\s+")
_LONG_WHITE_SPACE = re.compile(r"\s{2,}")
# Each matches at an offset that cuts the thing that it names.
_WORD = r"(?<=[^\W_])[^\W_]"
_NUMBER = r"(?<=\d[.,'’])\d|(?<=\d)[.,'’]\d"
_COMPOUND = (
    r"(?<=\w[-/:'’_])\w|(?<=\w)[-/:'’_]\w|(?<= [-−])\d|(?<=\d )\d{3}(?!\d)|(?<=\d) \d{3}(?!\d)"
)
# What the ends of a place may not cut, from the best kind of place to the worst.
WHOLE = f"{_WORD}|{_NUMBER}|{_COMPOUND}"
WORDS = f"{_WORD}|{_NUMBER}"
KINDS = (WHOLE, WORDS, _WORD, "(?!)")


class Span(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


def single_spaced(text: str) -> str:
    return _WHITE_SPACE.sub(" ", text)


class SearchableText:
    def __init__(self, text: str) -> None:
        self.text = text
        self.single_spaced = single_spaced(text)

    def places(self, passage: str, kind: str) -> Iterator[Span]:
        """In order, and apart from each other. `kind` is one of `KINDS`."""
        wanted = single_spaced(passage)
        if not wanted or wanted not in self.single_spaced:
            return
        # A pattern that begins with its literal is searched for in linear time.
        pattern = rf"(?s){re.escape(wanted)}(?!{kind})(?<=(?!{kind}).{{{len(wanted)}}})"
        for match in re.finditer(pattern, self.single_spaced):
            start, end = map(self._offset, match.span())
            # The passage may begin or end within a run of white space.
            exact = self.text.find(passage, start, end)
            yield Span(start, end) if exact < 0 else Span(exact, exact + len(passage))

    def _offset(self, single_spaced_offset: int) -> int:
        offsets, removed = self._shifts
        return single_spaced_offset + removed[bisect.bisect(offsets, single_spaced_offset) - 1]

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """Offsets into `single_spaced`, and how many characters it lacks before each."""
        offsets, removed = [0], [0]
        for run in _LONG_WHITE_SPACE.finditer(self.text):
            removed.append(removed[-1] + len(run[0]) - 1)
            offsets.append(run.end() - removed[-1])
        return offsets, removed
