"""Whether a text states a field's value, and where."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, dates, is_mentioned, means_absent
from strictcall.extraction.locations import WORD, Location, Locator, normalised
from strictcall.extraction.pieces import Piece
from strictcall.schema.check.places import Place
from strictcall.schema.quotes.search import Span

_ISO_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
_NUMERIC = re.compile(r"-?\d+(?:\.\d+)?")
# What may be a date: in digits, or with its month's name before or after the day.
DATE = re.compile(
    r"(?<!\d)\d{1,4}(?:[-./]|[年년] ?)\d{1,2}(?:[-./]|[月월] ?)\d{1,4}[日일]?"
    r"|\b\d{1,2}(?:st|nd|rd|th|er|\.)?[\s/-]+(?:day\s+of\s+|of\s+|de\s+)?[^\W\d_]{3,}\.?,?"
    r"[\s/-]+(?:de\s+)?\d{4}"
    r"|\b\d{1,2}([ /-])[A-Z][A-Za-z]{2}\1\d\d\b"
    r"|\b[^\W\d_]{3,}\.?\s+\d{1,2}(?:st|nd|rd|th)?\s?,?\s+\d{4}"
)
# A text may give a currency or a country by its sign or its name.
_CODE = re.compile(r"[A-Z]{2,3}")
_LABEL_CHARACTERS = 80
# So that "NIKE, Inc." spells Nike Inc, and "two (2) years" both two years and 2 years.
_BETWEEN_WORDS, _LOOSE_WORDS = r"[\W_]{1,3}(?:\d{1,3}\)\s)?", 40


def number_of(value: Any) -> Decimal | None:
    """A `Decimal` may be written as a string."""
    is_digits = isinstance(value, str) and _NUMERIC.fullmatch(value)
    return Decimal(value) if is_digits or exact_json.is_number(value) else None


def is_stated(value: Any, place: Place, conventions: Conventions) -> bool:
    """A label, a truth value or a summary is the model's judgement, so it need not be spelled."""
    if isinstance(value, bool | list | dict) or value in place.choices:
        return True
    if means_absent(value):
        return False
    # A `Decimal` may be written as a string.
    is_digits = isinstance(value, str) and _NUMERIC.fullmatch(value)
    if is_mentioned([value, Decimal(value)] if is_digits else value, conventions):
        return True
    if not isinstance(value, str) or is_digits:
        return False
    if _ISO_DAY.fullmatch(value):
        return bool(_places_of_day(value, conventions.text, conventions))
    if place.patterned or _CODE.fullmatch(value):
        return True
    text = conventions.text.lower()
    # A script without spaces has whole phrases for words.
    return any((it if it.isascii() else it[:2]) in text for it in WORD.findall(value.lower()))


class Mentions:
    """Spans are by JSON Pointer, and are offsets into the piece's whole document."""

    def __init__(self, piece: Piece, locale: str | None) -> None:
        self._piece = piece
        self._conventions = Conventions(locale, None, [piece.text])
        self._locator = Locator(piece.text)

    def of_field(self, name: str, value: Any) -> dict[str, Span]:
        path = pointer.step(name)
        if isinstance(value, list | dict):
            is_list = isinstance(value, list)
            locations = self._locator.locate(map(exact_json.dumps, value if is_list else [value]))
            return {
                (f"{path}/{index}" if is_list else path) + inner: span
                for index, location in enumerate(locations)
                for inner, span in self.of_item(location).items()
            }
        words = set(WORD.findall(name.lower()))

        def label_words(span: Span) -> int:
            before = self._piece.text[max(0, span.start - _LABEL_CHARACTERS) : span.start]
            return len(words.intersection(WORD.findall(before.rpartition("\n")[2].lower())))

        spans = self.spans(value)
        return self._shifted({path: max(spans, key=label_words)} if spans else {})

    def of_item(self, location: Location) -> dict[str, Span]:
        """Of several mentions of a value, the one that is nearest to the rest of the item."""
        found = {}
        for path, value in location.values.items():
            near = location.spans.get(path) or location.spans.get(location.anchor or "")
            at = near.start if near else 0
            if distances := {span: abs(span.start - at) for span in self._spans(value)}:
                found[path] = min(distances, key=distances.__getitem__)
        return self._shifted(found)

    def spans(self, value: Any) -> list[Span]:
        """Every mention of a plain value. These are offsets into the piece."""
        return self._spans(normalised(value) if isinstance(value, str) else value)

    def _spans(self, value: Any) -> list[Span]:
        text = self._piece.text
        if not isinstance(value, str) or _NUMERIC.fullmatch(value):
            return self._locator.mentions(value)
        if _ISO_DAY.fullmatch(value):
            return _places_of_day(value, text, self._conventions)
        # The locator also places a value by one of its words, which is not where it stands.
        spans = self._locator.mentions(value)
        if exact := [it for it in spans if normalised(text[it.start : it.end]) == value]:
            return exact
        words = WORD.findall(value)
        if not spans or not 1 < len(words) <= _LOOSE_WORDS:
            return []
        loose = rf"(?<![^\W_]){_BETWEEN_WORDS.join(words)}(?![^\W_])"
        return [Span(*it.span()) for it in re.finditer(loose, text, re.IGNORECASE)]

    def _shifted(self, spans: Mapping[str, Span]) -> dict[str, Span]:
        start = self._piece.start
        return {path: Span(start + it.start, start + it.end) for path, it in spans.items()}


def _places_of_day(value: str, text: str, conventions: Conventions) -> list[Span]:
    year, month, day = map(int, value.split("-"))
    spans = []
    for found in DATE.finditer(text):
        # As contracts spell it, and as a PDF's lines and spaces fall.
        plain = " ".join(found[0].split()).replace(" ,", ",").replace("day of", "of")
        days = dates.days_in(plain, conventions)
        has_short_year = (None, month, day) in days and plain.endswith(f"{year % 100:02}")
        if (year, month, day) in days or has_short_year:
            spans.append(Span(*found.span()))
    return spans
