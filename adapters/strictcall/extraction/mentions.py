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
_DATE = re.compile(
    r"(?<!\d)\d{1,4}[-./年]\d{1,2}[-./月]\d{1,4}日?"
    r"|\b\d{1,2}(?:st|nd|rd|th|er|\.)?[\s-]+(?:day of |of |de )?[^\W\d_]{3,}\.?,?[\s-]+"
    r"(?:de )?\d{4}"
    r"|\b[^\W\d_]{3,}\.?\s+\d{1,2}(?:st|nd|rd|th)?\s?,?\s+\d{4}"
)
# A text may give a currency or a country by its sign or its name.
_CODE = re.compile(r"[A-Z]{2,3}")
_LABEL_CHARACTERS = 80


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
    if not isinstance(value, str) or is_digits or _ISO_DAY.fullmatch(value):
        return False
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

        spans = self._spans(normalised(value) if isinstance(value, str) else value)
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

    def _spans(self, value: Any) -> list[Span]:
        text = self._piece.text
        if not isinstance(value, str) or _NUMERIC.fullmatch(value):
            return self._locator.mentions(value)
        if iso := _ISO_DAY.fullmatch(value):
            day = tuple(map(int, iso.groups()))
            found = _DATE.finditer(text)
            return [
                Span(*it.span()) for it in found if day in dates.days_in(it[0], self._conventions)
            ]
        # The locator also places a value by one of its words, which is not where it stands.
        spans = self._locator.mentions(value)
        return [span for span in spans if normalised(text[span.start : span.end]) == value]

    def _shifted(self, spans: Mapping[str, Span]) -> dict[str, Span]:
        start = self._piece.start
        return {path: Span(start + it.start, start + it.end) for path, it in spans.items()}
