"""Writes each document's record as a line of JSON or a row of CSV."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from strictcall import exact_json, pointer
from strictcall.errors import InvalidRequestError
from strictcall.result import Result
from strictcall.schema import Schema
from strictcall.schema.check.places import Place
from strictcall.schema.read import walk

# A spreadsheet that expects another delimiter also begins a cell after one of these.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"\0]{0,64}[-=+@＝＋－＠])")
# What a spreadsheet would turn into another number, or into a date.
_CHANGED = re.compile(r"0\d+|\d{12,}|\d+\.\d*0|\d+[eE][-+]?\d+|\d+[-/]\d+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def places_of(result: Result[Any]) -> dict[str, dict[str, Any]]:
    return {
        path: {name: it for name, it in vars(field).items() if it is not None}
        for path, field in result.fields.items()
        if path
    }


class Table:
    """A column for each field at the top of the schema, and one for its page."""

    def __init__(self, schema: Schema) -> None:
        self._names = list(walk.part(walk.top(schema.json_schema), "properties"))
        if not self._names:
            raise InvalidRequestError("CSV needs a schema with properties, which are its columns.")
        self._amounts = {
            name for name in self._names if Place(schema, (name,)).types & {"number", "integer"}
        }

    def header(self) -> str:
        pages = [f"{name} (page)" for name in self._names]
        names = ["(file)", *self._names, *pages, "(conflicts)", "(error)"]
        # Excel reads UTF-8 only after a byte order mark.
        return "\ufeff" + _row(map(_as_text, names))

    def holds(self, result: Result[Any]) -> bool:
        return isinstance(result.value, dict) and not result.value.keys() - self._names

    def row(self, file: Path, result: Result[Any]) -> str:
        record = exact_json.loads(result.text)
        cells = [self._cell(name, record.get(name)) for name in self._names]
        pages = [_pages(result, pointer.step(name)) for name in self._names]
        conflicts = [it.as_dict() for it in result.conflicts]
        noted = _as_text(exact_json.dumps(conflicts, ensure_ascii=False)) if conflicts else ""
        return _row([_as_text(str(file)), *cells, *pages, noted, ""])

    def failed_row(self, file: Path, error: str) -> str:
        return _row([_as_text(str(file)), *[""] * (2 * len(self._names) + 1), _as_text(error)])

    def _cell(self, name: str, value: Any) -> str:
        if value is None:
            return ""
        if exact_json.is_number(value):
            return exact_json.dumps(value)
        if not isinstance(value, str):
            return _as_text(exact_json.dumps(value, ensure_ascii=False))
        return value if name in self._amounts and _NUMBER.fullmatch(value) else _as_text(value)


def _pages(result: Result[Any], path: str) -> str:
    inside = (it for inner, it in result.fields.items() if f"{inner}/".startswith(f"{path}/"))
    return ", ".join(map(str, sorted({it.page for it in inside if it.page})))


def _as_text(text: str) -> str:
    if _CHANGED.fullmatch(text) or text[:1].isspace():
        text = f"'{text}"
    return _FORMULA.sub("'", text)


def _row(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
