"""Finds the sentences and lines of a document that may give a field another value."""

import bisect
import re
from dataclasses import dataclass
from typing import Any

from strictcall._pickles import stored
from strictcall.extraction.fields import RecordField
from strictcall.extraction.locations import normalised
from strictcall.extraction.mentions import DATE, Mentions, number_of
from strictcall.extraction.pieces import Piece
from strictcall.messages import Conflict
from strictcall.retrieval.keywords import terms
from strictcall.schema.quotes.search import Span

_WRAPPED_LINE = re.compile(r"(?m)^([^\t\n]{60,})\n(?=[^\t\n]+$)")
_ROW_END = re.compile(r"(?:[^\W\d]{2}|[\d)])[.!?]\s+(?=[^\Wa-z])|[。！？]|\n\s*")
_LONGEST_ROW = 600
# Each costs a request. Others are only looked at.
_ASKED, _LOOKED_AT = 2, 50


@stored
@dataclass(frozen=True, kw_only=True)
class Disagreement(Conflict):
    """Another passage gives the field the value `wanted`. The record has `written`."""

    start: int
    """The offset at which the document spells `wanted`."""
    end: int
    """The offset after that."""
    page: int | None = None
    """The page of `start`, from 1."""

    def as_dict(self) -> dict[str, Any]:
        """As for any conflict, and with its place."""
        return super().as_dict() | {"start": self.start, "end": self.end, "page": self.page}

    def described(self) -> str:
        """As a sentence."""
        place = f"on page {self.page}" if self.page else f"at offset {self.start}"
        return (
            f"Two passages disagree about {self.path}: one gives {self.written!r:.200}, and one "
            f"{place} gives {self.wanted!r:.200}."
        )


class Rows:
    """A row is a sentence, or a line that is no part of one."""

    def __init__(self, whole: Piece, locale: str | None) -> None:
        self._whole = whole
        self._locale = locale
        # Of the same length. No row ends within "5. März 2024".
        text = DATE.sub(lambda it: "0" * len(it[0]), _WRAPPED_LINE.sub(r"\1 ", whole.text))
        self._starts = [0, *(end.end() for end in _ROW_END.finditer(text)), len(text)]
        self._terms = [set(terms(self._row(at).text)) for at in range(len(self._starts) - 1)]

    def rivals(self, field: RecordField, value: Any, span: Span) -> list[Piece]:
        """Rows that lack the value, and have its label or the field's words of its own row."""
        own = bisect.bisect(self._starts, span.start) - 1
        label = normalised(self._whole.text[self._starts[own] : span.start][:_LONGEST_ROW])
        is_number = self._whole.text[span.start].isdigit()
        # "Total 5" is not contradicted by "Total items 2".
        after = r"\W*\d" if is_number and not label.endswith(":") else r"\W*\w"
        labelled = re.compile(re.escape(label) + after) if terms(label) else None
        words = self._terms[own].intersection(terms(field.query))
        named = words.intersection(terms(field.name))
        # Many sentences speak of a state's law, and few of the governing law.
        needed = named if len(named) > 1 else set()
        likeness = {}
        for at, found in enumerate(self._terms):
            if at == own or found.isdisjoint(self._terms[own]):
                continue
            has_label = bool(labelled and labelled.match(normalised(self._row(at).text)))
            shared = len(words & found)
            if has_label or (needed <= found and shared >= max(2, len(words) / 2)):
                likeness[at] = (has_label, shared, len(found & self._terms[own]) / len(found))
        rivals = []
        for at in sorted(likeness, key=likeness.__getitem__, reverse=True)[:_LOOKED_AT]:
            row = self._row(at)
            if field.may_be_in(row.text) and not Mentions(row, self._locale).spans(value):
                rivals.append(row)
            if len(rivals) == _ASKED:
                break
        return rivals

    def _row(self, at: int) -> Piece:
        start, end = self._starts[at : at + 2]
        return Piece(
            self._whole.source, start, self._whole.text[start : min(end, start + _LONGEST_ROW)]
        )


def is_heading(row: Piece, span: Span) -> bool:
    """A model that is shown only "4. Governing law" gives that back."""
    rest = f"{row.text[: span.start - row.start]} {row.text[span.end - row.start :]}"
    return not any(map(str.isalpha, terms(rest)))


def differ(field: RecordField, value: Any, other: Any) -> bool:
    """Ohio law and the State of Ohio do not. Nor do a name and a clause."""
    if number_of(value) is not None or number_of(other) is not None:
        return number_of(value) != number_of(other)
    if not (isinstance(value, str) and isinstance(other, str)):
        return False
    if DATE.fullmatch(value) or DATE.fullmatch(other):
        return normalised(value) != normalised(other)
    asked = terms(field.query)
    short, long = sorted((set(terms(it)).difference(asked) for it in (value, other)), key=len)
    # A lone letter is the mark of a list's item.
    return len(other) > 1 and not short <= long and len(long) <= 3 * len(short) + 1
