"""Reads pairs of an input and its answer from a JSON Lines or CSV file."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.coercion import Conventions, check_locale, readings
from strictcall.documents.files import read_text
from strictcall.errors import InvalidRequestError, warn
from strictcall.example_answers import answer_text
from strictcall.examples import ANSWER_KEYS, INPUT_KEYS, pair_of
from strictcall.outputs.text import ChoiceOutput
from strictcall.outputs.types import Output, as_output
from strictcall.schema import Schema
from strictcall.schema.check.places import Place

_DELIMITERS = ",;\t|"
# A title and notes may stand above the header.
_ROWS_ABOVE = 20
_ABSENT = re.compile(r"(?i)|null|#?n/a")
_LEFT_OUT: Any = object()

_Steps = tuple[str, ...]
# The line of the file, the input and the answer.
_Entry = tuple[int, Any, Any]


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _LineError(ValueError):
    """Its arguments are a line's number, and what is wrong there."""


def read_pairs(
    path: str | os.PathLike[str], output_type: Any = None, *, locale: str | None = None
) -> list[tuple[Any, Any]]:
    """Reads pairs of an input and its answer, for `examples=` or `evaluate`.

    Args:
        path: JSON Lines with an "input" and an "answer" on each line, or a JSON list of them. Or
            a .csv or .tsv file with the column "input", and "answer" or a column for each field.
        output_type: What a `Generator` takes. It gives cells their types, and checks each answer.
        locale: How a table writes dates and numbers, such as "de-DE", where they leave doubt.
    """
    output = output_type if isinstance(output_type, Schema) else as_output(output_type)
    try:
        if locale is not None:
            check_locale(locale)
    except ValueError as error:
        raise InvalidRequestError(f"locale={locale!r} is not valid: {error}.") from None
    if (suffix := Path(path).suffix.lower()) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InvalidRequestError(f"{path} is a workbook. Save the sheet as CSV, in UTF-8.")
    text = read_text(path)
    looks_like_json = suffix not in (".csv", ".tsv") and text.lstrip()[:1] in "{["
    is_json = suffix in (".json", ".jsonl", ".ndjson") or looks_like_json
    listed = _listed(text) if is_json else []
    try:
        if listed:
            entries = [_entry(number, item) for number, item in enumerate(listed, 1)]
        else:
            entries = list(
                _json_entries(text) if is_json else _Table(text, output, locale).entries()
            )
        if output:
            _check(entries, output)
    except _LineError as error:
        place = f"{'item' if listed else 'line'} {error.args[0]}"
        raise InvalidRequestError(f"{path}, {place}: {error.args[1]}") from None
    if not entries:
        raise InvalidRequestError(f"{path} holds no pair of an input and its answer.")
    return [(given, answer) for _, given, answer in entries]


def _check(entries: Sequence[_Entry], output: Output) -> None:
    for line, _, answer in entries:
        try:
            answer_text(answer, output)
        except ValueError as error:
            raise _LineError(line, f"the answer is not valid: {error}") from None


def _listed(text: str) -> list[Any]:
    """The items, if the whole file is one JSON list. A pair on one line begins with its text."""
    with contextlib.suppress(ValueError, RecursionError):
        data = exact_json.plain_loads(text)
        if isinstance(data, list) and data and not isinstance(data[0], str):
            return data
    return []


def _json_entries(text: str) -> Iterator[_Entry]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            item = exact_json.plain_loads(line)
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise _LineError(number, f"each line must be one JSON object ({reason}).") from None
        yield _entry(number, item)


def _entry(number: int, item: Any) -> _Entry:
    if (pair := pair_of(item)) is None:
        raise _LineError(number, 'it must be an object with an "input" and an "answer".')
    return number, *pair


class _Table:
    def __init__(self, text: str, output: Output | None, locale: str | None) -> None:
        self._output = output
        self._locale = locale
        # A list of records has a row for each, and the rows of one input belong together.
        self._top: tuple[int, ...] = ()
        if isinstance(output, Schema) and output.root.types == {"array"}:
            self._top = (0,)
        headers = filter(None, (self._header(text, it) for it in _DELIMITERS))
        if (found := min(headers, key=lambda it: it[0].line, default=None)) is None:
            raise _LineError(1, "a header must name the columns, such as: input,answer")
        header, self._delimiter = found
        self._names = header.cells
        self._input, self._columns = self._roles(header)
        rows = (row for row in _rows(text, self._delimiter) if row.line > header.line)
        self._rows = [self._filled(row) for row in rows if row.cells != header.cells]

    def entries(self) -> Iterator[_Entry]:
        conventions = {at: self._conventions(at) for at in self._columns}
        lists: dict[str, _Entry] = {}
        for line, cells in self._rows:
            if not (given := cells[self._input]):
                raise _LineError(line, f"the column {self._names[self._input]!r} is empty.")
            answer: Any = {}
            is_item = self._top and () not in self._columns.values()
            if is_item and not any(cells[at] for at in self._columns):
                lists.setdefault(given, (line, given, []))
                continue
            for at, steps in self._places(cells).items():
                try:
                    value = self._value(cells[at], steps, conventions[at])
                except ValueError as error:
                    cell = f"{cells[at]!r:.80} in the column {self._names[at]!r}"
                    raise _LineError(line, f"{cell} {error}") from None
                answer = _with(answer, steps, value)
            if is_item:
                lists.setdefault(given, (line, given, []))[2].append(answer)
            else:
                yield line, given, answer
        yield from lists.values()

    def _places(self, cells: list[str]) -> dict[int, _Steps]:
        """Where all cells of an object that may be absent are empty, they stand for that object."""
        places = dict(self._columns)
        if not isinstance(self._output, Schema):
            return places
        filled = [steps for at, steps in places.items() if cells[at]]
        for at, steps in self._columns.items():
            for depth in range(1, len(steps)):
                place = Place(self._output, (*self._top, *steps[:depth]))
                is_empty = all(it[:depth] != steps[:depth] for it in filled)
                if is_empty and (place.optional or place.nullable):
                    places[at] = steps[:depth]
                    break
        return places

    def _header(self, text: str, delimiter: str) -> tuple[_Row, str] | None:
        for row in itertools.islice(_rows(text, delimiter, strict=False), _ROWS_ABOVE):
            names = list(filter(None, row.cells))
            known = (_folded(it) in INPUT_KEYS + ANSWER_KEYS or self._field(it) for it in names)
            if len(names) > 1 and any(known):
                return row, delimiter
        return None

    def _roles(self, header: _Row) -> tuple[int, dict[int, _Steps]]:
        """The input's column, and the place in the answer that each other column fills."""
        rest = {at: name for at, name in enumerate(header.cells) if name}
        if len({_folded(name) for name in rest.values()}) < len(rest):
            raise _LineError(header.line, "two columns have the same name.")

        def take(names: Sequence[str]) -> int | None:
            found = (at for name in names for at in rest if _folded(rest[at]) == name)
            if (at := next(found, None)) is not None:
                del rest[at]
            return at

        columns = {at: steps for at, name in rest.items() if (steps := self._field(name))}
        rest = {at: name for at, name in rest.items() if at not in columns}
        given = take(INPUT_KEYS)
        if not columns and (whole := take(ANSWER_KEYS)) is not None:
            columns = {whole: ()}
        if len(rest) == 1 and given is None:
            given = rest.popitem()[0]
        elif len(rest) == 1 and not columns:
            columns = {rest.popitem()[0]: ()}
        if given is None or not columns:
            needed = "'input'" if given is None else "'answer', or as the schema's fields"
            raise _LineError(header.line, f"no column is named {needed}.")
        if rest:
            warn(f"These columns are no field of the answer, and are not read: {[*rest.values()]}.")
        return given, columns

    def _field(self, name: str) -> _Steps:
        """The keys that a column's name stands for: "Unit price", or "address.city"."""
        if not isinstance(schema := self._output, Schema):
            return ()
        for parts in ([name], name.split(".")):
            steps: _Steps = ()
            for part in parts:
                objects = Place(schema, (*self._top, *steps)).objects
                keys = [member.name for shape in objects for member in shape.members]
                alike = [key for key in keys if _folded(key) == _folded(part)]
                steps += (part,) if part in keys else tuple(alike[:1])
            if len(steps) == len(parts):
                return steps
        return ()

    def _filled(self, row: _Row) -> _Row:
        width = len(self._names)
        if any(row.cells[width:]):
            advice = f"Put quotes around a text that holds {self._delimiter!r}."
            raise _LineError(row.line, f"it has more cells than the header. {advice}")
        return _Row(row.line, (row.cells + [""] * width)[:width])

    def _conventions(self, column: int) -> Conventions:
        """A column's other cells may settle how it writes dates and numbers."""
        cells = [row.cells[column] for row in self._rows]
        # Where semicolons part the cells, a comma is as likely the decimal mark as a point is.
        doubt = ["0,00", "0.00"] if self._delimiter == ";" else []
        return Conventions(self._locale, None, cells + doubt)

    def _value(self, cell: str, steps: _Steps, conventions: Conventions) -> Any:
        output = self._output
        if isinstance(output, ChoiceOutput):
            groups = readings(cell, list(output.values), patterned=False, conventions=conventions)
            return next((it[0] for it in groups if len(it) == 1 and it[0] in output.values), cell)
        if not isinstance(output, Schema):
            return cell
        return _typed(cell, Place(output, (*self._top, *steps) if steps else ()), conventions)


def _typed(cell: str, place: Place, conventions: Conventions) -> Any:
    if _ABSENT.fullmatch(cell) and cell not in place.choices:
        if place.optional or place.nullable:
            return _LEFT_OUT if place.optional and not (cell and place.nullable) else None
        if not cell and "array" in place.types:
            return []
    if place.types & {"array", "object"} and (
        cell.startswith(("[", "{")) or "string" not in place.types
    ):
        try:
            return exact_json.plain_loads(cell)
        except (ValueError, RecursionError):
            raise ValueError('must be JSON, such as ["a", "b"] or {"a": 1}.') from None
    refusal = place.refusal(cell)
    groups = readings(cell, place.choices, patterned=place.patterned, conventions=conventions)
    # A decimal's schema takes text too, but 1.200 is read as people write it.
    is_amount = bool(place.types & {"integer", "number"}) and not place.takes_any_text
    for group in groups:
        valid = [it for it in group if not place.refusal(it)]
        if valid and not (is_amount and isinstance(valid[0], str) and not place.choices):
            if len(group) > 1:
                both = " or ".join(map(str, group))
                raise ValueError(f"may be {both}. Name the file's locale, such as de-DE or en-US.")
            return exact_json.plain(valid[0])
    if refusal is None:
        return cell
    raise ValueError(f"is not valid: {refusal.reason}.")


def _with(answer: Any, steps: _Steps, value: Any) -> Any:
    if value is _LEFT_OUT:
        return answer
    if not steps:
        return value
    return {**answer, steps[0]: _with(answer.get(steps[0], {}), steps[1:], value)}


def _rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[_Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise _LineError(line, f"it is not CSV: {error}.") from None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
