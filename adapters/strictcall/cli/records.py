"""Writes each document's record as a line of JSON or a row of CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from strictcall import exact_json, pointer
from strictcall.errors import InvalidRequestError
from strictcall.messages import Conflict
from strictcall.result import Field, Result
from strictcall.schema import Schema
from strictcall.schema.check.places import Place
from strictcall.schema.read import walk

# A spreadsheet that expects another delimiter also begins a cell after one of these.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"\0]{0,64}[-=+@＝＋－＠])")
# What a spreadsheet would turn into another number, or into a date.
_CHANGED = re.compile(r"0\d+|\d{12,}|\d+\.\d*0|\d+[eE][-+]?\d+|\d+[-/]\d+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class Value(NamedTuple):
    """A plain value of a record."""

    path: str
    value: Any
    field: Field | None
    # Whether the text should spell it, and does not.
    is_unplaced: bool
    is_unsure: bool


@dataclass(frozen=True)
class Entry:
    """What became of one file: a result or an error."""

    file: Path
    source: int
    result: Result[Any] | None = None
    error: str | None = None
    values: Sequence[Value] = ()
    conflicts: Sequence[Conflict] = ()

    @property
    def unsure(self) -> list[str]:
        """The paths that someone should check."""
        paths = [it.path for it in self.values if it.is_unsure]
        return list(dict.fromkeys([*(it.path for it in self.conflicts), *paths]))

    @property
    def status(self) -> str:
        if self.result is None:
            return "failed"
        return "conflict" if self.conflicts else "unsure" if self.unsure else "done"


def values_of(result: Result[Any], schema: Schema, least_confidence: float) -> list[Value]:
    values = []
    for keys, value in _plain_values(exact_json.loads(result.text), ()):
        path = pointer.from_path(keys)
        field = result.fields.get(path)
        is_spelled = value not in (None, "") and not isinstance(value, bool | list | dict)
        is_unplaced = is_spelled and (field is None or field.start is None)
        is_unplaced = is_unplaced and value not in Place(schema, keys).choices
        is_low = field is not None and field.confidence < least_confidence
        values.append(
            Value(path, value, field, is_unplaced, is_unplaced or is_low or result.shortened)
        )
    return values


def _plain_values(value: Any, keys: pointer.Path) -> Iterator[tuple[pointer.Path, Any]]:
    """An empty list counts as one, since it too may be wrong."""
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _plain_values(member, (*keys, key))
    else:
        yield keys, value


def counted(statuses: Counter[str]) -> str:
    unsure = statuses["conflict"] + statuses["unsure"]
    return f"{statuses['done'] + unsure} done ({unsure} unsure), {statuses['failed']} failed"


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
        names = ["(file)", *self._names, *pages, "(unsure)", "(conflicts)", "(error)"]
        # Excel reads UTF-8 only after a byte order mark.
        return "\ufeff" + _row(map(_as_text, names))

    def holds(self, result: Result[Any]) -> bool:
        return isinstance(result.value, dict) and not result.value.keys() - self._names

    def row(self, entry: Entry) -> str:
        file = _as_text(str(entry.file))
        if (result := entry.result) is None:
            return _row([file, *[""] * (2 * len(self._names) + 2), _as_text(entry.error or "")])
        record = exact_json.loads(result.text)
        cells = [self._cell(name, record.get(name)) for name in self._names]
        pages = [_pages(result, pointer.step(name)) for name in self._names]
        conflicts = [it.as_dict() for it in result.conflicts]
        noted = _as_text(exact_json.dumps(conflicts, ensure_ascii=False)) if conflicts else ""
        unsure = _as_text(", ".join(path[1:] for path in entry.unsure))
        return _row([file, *cells, *pages, unsure, noted, ""])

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
    # A spreadsheet may read "1, 2" as a number or a date.
    return " and ".join(map(str, sorted({it.page for it in inside if it.page})))


def _as_text(text: str) -> str:
    if _CHANGED.fullmatch(text) or text[:1].isspace():
        text = f"'{text}"
    return _FORMULA.sub("'", text)


def _row(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
