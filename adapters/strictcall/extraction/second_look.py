"""Asks again about the fields of a record that its document leaves in doubt."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from strictcall import exact_json
from strictcall.documents.document import as_document
from strictcall.driver import Program
from strictcall.errors import InvalidResultError, TruncatedError
from strictcall.extraction.disagreements import Disagreement, Rows, differ, is_heading
from strictcall.extraction.fields import RecordField
from strictcall.extraction.findings import Findings
from strictcall.extraction.mentions import Mentions, number_of
from strictcall.extraction.pieces import Piece
from strictcall.extraction.taxes import taxed_sum
from strictcall.messages import Reply
from strictcall.result import Field

# The confidence from which a first answer stands, and from which another one is reported.
_SURE, _POSSIBLE = 0.9, 0.3
_TOTAL = re.compile(r"\b(?:total|amount|sum|gross|due|payable)\b")

# It asks for a field in a text. The flag says whether the answer may be null.
Ask = Callable[[RecordField, str, bool], Program[Reply]]


class SecondLook:
    def __init__(self, ask: Ask, whole: Piece, found: Findings, locale: str | None) -> None:
        self._ask = ask
        self._whole = whole
        self._found = found
        self._locale = locale

    def at(self, fields: Iterable[RecordField]) -> Program[None]:
        """Only a value that the text spells has a place to start from."""
        if placed := [field for field in fields if field.path in self._found.spans]:
            yield from self._check_totals([it for it in placed if it.is_number])
            yield from self._find_disagreements(placed)

    def _check_totals(self, fields: list[RecordField]) -> Program[None]:
        """The sum shows which amount is which. The model says which of them a field means."""
        found = self._found
        for field in fields:
            amount, first = number_of(found.value[field.name]), found.fields[field.path]
            if amount is None or first.confidence >= _SURE or not _TOTAL.search(field.label):
                continue
            taxed = taxed_sum(amount, self._whole.text, self._locale)
            if not taxed or taxed.gross in map(number_of, found.value.values()):
                continue
            value, confidence = yield from self._answer(field, taxed.described(), nullable=False)
            if number_of(value) == taxed.gross:
                found.value[field.name] = value
                found.fields[field.path] = Field(min(confidence, 1 - first.confidence))
                found.add_spans(Mentions(self._whole, self._locale).of_field(field.name, value))

    def _find_disagreements(self, fields: list[RecordField]) -> Program[None]:
        found, rows = self._found, Rows(self._whole, self._locale)
        for field in fields:
            value = found.value[field.name]
            for row in rows.rivals(field, value, found.spans[field.path]):
                other, confidence = yield from self._answer(field, row.text, nullable=True)
                if other is None or confidence < _POSSIBLE:
                    continue
                span = Mentions(row, self._locale).of_field(field.name, other).get(field.path)
                if span and not is_heading(row, span) and differ(field, value, other):
                    page = as_document(self._whole.text).page_at(span.start)
                    said = field.path, exact_json.plain(other), exact_json.plain(value)
                    found.conflicts.append(
                        Disagreement(
                            *said, "disagreement", start=span.start, end=span.end, page=page
                        )
                    )
                    break

    def _answer(
        self, field: RecordField, text: str, *, nullable: bool
    ) -> Program[tuple[Any, float]]:
        try:
            reply = yield from self._ask(field, text, nullable)
        except (InvalidResultError, TruncatedError):
            # A model that has no answer may write for ever, or write what is not valid.
            return None, 0.0
        self._found.count(reply.usage, reply.timings)
        confidences = reply.confidences or {}
        return exact_json.loads(reply.text)[field.name], confidences.get(field.path, 0)
