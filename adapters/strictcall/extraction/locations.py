"""Where the values of an item stand in its piece."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from strictcall import exact_json
from strictcall.pointer import leaves
from strictcall.schema.quotes.search import SearchableText, Span, single_spaced

WORD = re.compile(r"[^\W_]+")
# Scripts without spaces have no other word boundaries to go by.
_INSIDE_A_WORD = "(?<=[a-z0-9])[a-z0-9]"
_ROW_END = re.compile(r"[\r\n]\s*|[.!?]\s+|[。！？]")
# The commas of "2,15" may be a decimal mark or part two columns, and so may a space.
_NUMBERS = (
    re.compile(r"\d+(?:[.,'’]\d+)*"),
    re.compile(r"\d+(?:\.\d+)*"),
    re.compile(r"(?<!\d)(?<!\d[.,])\d{1,3}(?:[^\S\r\n\t]\d{3})+(?:[.,]\d+)?"),
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()
_NUMERIC = re.compile(r"-?\d+(?:\.\d+)?")

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Location:
    # The item's values by path, as `stated` gives them.
    values: Values
    # For each value that the piece spells, the mention that is this item's.
    spans: Mapping[str, Span]
    # The path of the longest value in the line or sentence that holds the most of them.
    anchor: str | None
    # It equals an earlier item, and the piece does not spell it out in full once more.
    is_repeat: bool


def stated(text: str) -> dict[str, Any]:
    """An item's values by path, but for empty ones. Strings lose their case and spacing."""
    return {
        path: normalised(value) if isinstance(value, str) else value
        for path, value in leaves(exact_json.loads(text))
        if value is not None and value != ""
    }


def normalised(text: str) -> str:
    return single_spaced(_lower(text)).strip()


class Locator:
    """A row, here, is a line or a sentence."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._searchable = SearchableText(_lower(text))
        self._row_starts = [0, *(end.end() for end in _ROW_END.finditer(text))]
        self._numbers: dict[Decimal, set[Span]] = defaultdict(set)
        for match in (match for pattern in _NUMBERS for match in pattern.finditer(text)):
            for number in _readings(match[0]):
                self._numbers[number].add(Span(*match.span()))
        for word in WORD.finditer(self._searchable.text):
            if word[0] in _NUMBER_WORDS:
                self._numbers[Decimal(_NUMBER_WORDS.index(word[0]))].add(Span(*word.span()))

    def locate(self, texts: Iterable[str]) -> list[Location]:
        """Items take mentions in turn, so that equal ones get a place each."""
        taken: set[tuple[str, Span]] = set()
        first_support: dict[str, int] = {}
        locations = []
        for text in texts:
            values = stated(text)
            mentions = {path: found for path in values if (found := self.mentions(values[path]))}
            free = {
                path: {span for span in spans if (path, span) not in taken}
                for path, spans in mentions.items()
            }
            held, unclaimed = self._values_by_row(mentions), self._values_by_row(free)
            row = max(unclaimed or held, key=lambda at: (held[at], unclaimed[at], -at), default=0)
            spans = {path: self._nearest(row, mentions[path], free[path]) for path in mentions}
            taken.update(spans.items())
            in_row = [path for path, span in spans.items() if self._row(span) == row]
            anchor = max(in_row, key=lambda path: spans[path].end - spans[path].start, default=None)
            is_repeat = text in first_support and unclaimed[row] < max(first_support[text], 1)
            first_support.setdefault(text, unclaimed[row])
            locations.append(Location(values, spans, anchor, is_repeat))
        return locations

    def spells(self, value: Any) -> bool:
        """Whether the text spells the value, or any that is nested in it."""
        return any(map(self.mentions, stated(exact_json.dumps(value)).values()))

    def without(self, locations: Sequence[Location]) -> list[str]:
        """The parts of the text that are left without the rows of these items."""
        cuts = []
        for location in locations:
            if location.anchor is None:
                continue
            first = last = self._row(location.spans[location.anchor])
            rows = set(map(self._row, location.spans.values()))
            while last + 1 in rows:
                last += 1
            # The end of its last row may hold further items.
            end = max(span.end for span in location.spans.values() if self._row(span) == last)
            cuts.append((self._row_starts[first], end))
        parts, position = [], 0
        for start, end in [*sorted(cuts), (len(self._text), len(self._text))]:
            parts.append(self._text[position:start])
            position = max(position, end)
        return [part.strip() for part in parts if WORD.search(part)]

    def mentions(self, value: Any) -> list[Span]:
        if exact_json.is_number(value) or (isinstance(value, str) and _NUMERIC.fullmatch(value)):
            return sorted(self._numbers.get(Decimal(value).copy_abs(), ()))
        if not isinstance(value, str):
            return []
        if spans := list(self._searchable.places(value, _INSIDE_A_WORD)):
            return spans
        # In another order or with other punctuation, as a date may be. Its rarest word places it.
        words = sorted(WORD.findall(value), key=len, reverse=True)
        if not words or words == [value]:
            return []
        return min(map(self.mentions, words), key=len)

    def _row(self, span: Span) -> int:
        return bisect.bisect(self._row_starts, span.start) - 1

    def _values_by_row(self, mentions: Mapping[str, Iterable[Span]]) -> Counter[int]:
        return Counter(row for spans in mentions.values() for row in set(map(self._row, spans)))

    def _nearest(self, row: int, spans: list[Span], free: set[Span]) -> Span:
        def rank(span: Span) -> tuple[bool, bool, int]:
            distance = abs(self._row(span) - row)
            return distance > 0, span not in free, distance

        return min(spans, key=rank)


def _readings(number: str) -> set[Decimal]:
    """With a point or a comma as the decimal mark."""
    plain = (re.sub(rf"[^\d{mark}]", "", number).replace(",", ".") for mark in ".,")
    return {Decimal(digits) for digits in plain if digits.count(".") < 2}


def _lower(text: str) -> str:
    """Of the same length."""
    return text.replace("İ", "I").lower()
