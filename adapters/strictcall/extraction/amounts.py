"""A small model that must drop the comma of 1,284.60 gets the digits wrong, so it sees 1284.60."""

import re
from typing import Any

import regex

from strictcall.pointer import Path
from strictcall.schema import Schema
from strictcall.schema.check.places import Place
from strictcall.schema.solve.prune import reachable

# Only after a currency, a label or a cell's edge: in CSV, 1,284.60 is two numbers.
_GROUPED = regex.compile(
    r"(?<=(?:\p{Sc}|\b[A-Z]{2,3} |: |\t) ?-?)"
    r"(?:[1-9]\d{0,2}(?:,\d{2,3}){0,4},\d{3}(?=\.\d\d?(?![\d]|[.,]\d))"
    r"|[1-9]\d{0,2}(?:\.\d{3}){1,5}(?=,\d\d(?![\d]|[.,]\d)))"
)
_NUMBERS = {"number", "integer"}


class PlainAmounts:
    """`text` has no marks between thousands, if the schema has a number to copy."""

    def __init__(self, original: str, schema: Schema) -> None:
        self._original = original
        self._schema = schema
        has_numbers = any(value.types & _NUMBERS for value in reachable(schema.root))
        found = _GROUPED.findall(original) if has_numbers else []
        self._spellings = {_digits(it): it for it in found}
        self.text = _GROUPED.sub(lambda it: _digits(it[0]), original) if found else original

    @property
    def is_changed(self) -> bool:
        return bool(self._spellings)

    def restored(self, value: Any, path: Path = ()) -> Any:
        """Text that was copied from `text` gets the original's spelling back."""
        if isinstance(value, dict):
            return {key: self.restored(it, (*path, key)) for key, it in value.items()}
        if isinstance(value, list):
            return [self.restored(it, (*path, at)) for at, it in enumerate(value)]
        if not isinstance(value, str) or value in self._original:
            return value
        place = Place(self._schema, path)
        if place.types & _NUMBERS or place.patterned or value in place.choices:
            return value
        return re.sub(r"\d+(?=[.,]\d)", lambda it: self._spellings.get(it[0], it[0]), value)


def _digits(grouped: str) -> str:
    return grouped.replace(",", "").replace(".", "")
