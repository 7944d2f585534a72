"""What `evaluate` found: its figures, and how they are printed and saved."""

import dataclasses
import html
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strictcall import exact_json
from strictcall.errors import InvalidRequestError
from strictcall.evaluation import statistics, tables
from strictcall.evaluation.scores import Case, Confusion, FieldScore
from strictcall.evaluation.statistics import Threshold
from strictcall.evaluation.tables import Rows, share, span
from strictcall.json_data import json_data
from strictcall.messages import Usage

_VERSION = 1
_SHOWN = 10
_CELL = 70


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """How often a target was right. Print it, or end a notebook's cell with it."""

    cases: tuple[Case, ...]
    """In order. Each has `input`, `expected`, `got`, `outcome`, `message` and `confidence`."""
    fields: Mapping[str, FieldScore]
    """By JSON Pointer, such as "/city": `accuracy`, `interval`, `precision` and `recall`."""
    confusion: Mapping[str, Confusion]
    """For each field that is a label, `confusion[pointer][expected][got]` counts cases."""
    seconds: float
    """The time that all cases took together."""
    usage: Usage | None
    """The sum of the tokens, or None if the target tells of none."""

    @property
    def accuracy(self) -> float:
        """The share of cases that are wholly right, from 0 to 1."""
        return len(self._with("right")) / len(self.cases)

    @property
    def interval(self) -> tuple[float, float]:
        """Where the accuracy on such cases lies, with 95% confidence."""
        return statistics.interval(len(self._with("right")), len(self.cases))

    @property
    def mistakes(self) -> list[Case]:
        """Every case that is not right, errors and conflicts included."""
        return [case for case in self.cases if case.outcome != "right"]

    @property
    def errors(self) -> list[Case]:
        """The cases for which the target raised anything but `ConflictError`."""
        return self._with("error")

    @property
    def conflicts(self) -> list[Case]:
        """The mistakes in which the model wanted a value that the schema refuses."""
        return self._with("conflict")

    def threshold(self, precision: float = 0.95) -> Threshold:
        """The lowest `confidence` from which results are that precise, and its `coverage`.

        It is false, and says why, unless the kept cases also rule out twice as many mistakes.
        """
        if not isinstance(precision, int | float) or not 0 < precision < 1:
            raise InvalidRequestError(
                f"precision must be above 0 and below 1, such as 0.95; not {precision!r}."
            )
        scored = [
            (case.confidence, case.outcome == "right")
            for case in self.cases
            if case.confidence is not None
        ]
        return statistics.threshold_for(precision, scored, len(self.cases))

    def as_dict(self) -> dict[str, Any]:
        """Everything as JSON data, with a "version"."""
        return {
            "version": _VERSION,
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "seconds": self.seconds,
            "usage": json_data(self.usage),
            "fields": json_data(self.fields),
            "confusion": [
                {"field": path, "expected": expected, "got": got, "count": count}
                for path, expected, got, count in self._confused()
            ],
            "cases": [
                json_data(dataclasses.replace(case, input=_input_data(case.input)))
                for case in self.cases
            ],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `as_dict` to a JSON file."""
        save_json(self.as_dict(), path)

    def __repr__(self) -> str:
        return "\n\n".join([self._summary(), *map(tables.as_text, self._tables())])

    def _repr_html_(self) -> str:
        summary = html.escape(self._summary()).replace("\n", "<br>")
        return f"<p>{summary}</p>" + "".join(map(tables.as_html, self._tables()))

    def _with(self, outcome: str) -> list[Case]:
        return [case for case in self.cases if case.outcome == outcome]

    def _confused(self) -> list[tuple[str, Any, Any, int]]:
        return [
            (path, expected, got, count)
            for path, table in self.confusion.items()
            for expected, row in table.items()
            for got, count in row.items()
        ]

    def _summary(self) -> str:
        cost = f"Time: {self.seconds:.1f} s."
        if usage := self.usage:
            cost += (
                f" Tokens: {usage.prompt_tokens:,} read ({usage.cached_tokens:,} from the cache),"
                f" {usage.completion_tokens:,} written."
            )
        return (
            f"{len(self._with('right'))} of {len(self.cases)} right: {share(self.accuracy)} "
            f"(95% interval: {span(self.interval)}).\nWrong values: {len(self._with('wrong'))}. "
            f"Errors: {len(self.errors)}. Conflicts: {len(self.conflicts)}.\n{cost}"
        )

    def _tables(self) -> list[Rows]:
        fields = [["Field", "Accuracy", "95% interval", "Precision", "Recall"]]
        for path, it in self.fields.items():
            shares = [share(it.accuracy), span(it.interval), share(it.precision), share(it.recall)]
            fields.append([path or "(whole)", *shares])
        if not any(row[3] or row[4] for row in fields[1:]):
            fields = [row[:3] for row in fields]
        confused = [["Label", "Expected", "Got", "Cases"]]
        mixed = sorted((it for it in self._confused() if it[1] != it[2]), key=lambda it: -it[3])
        for path, expected, got, count in mixed[:_SHOWN]:
            confused.append([path or "(whole)", _cell(expected), _cell(got), str(count)])
        mistakes = self.mistakes
        wrong = [[f"Mistakes ({min(len(mistakes), _SHOWN)} of {len(mistakes)})", ""]]
        for case in mistakes[:_SHOWN]:
            expected, got = _differing(case.expected, case.got)
            wrong += [
                [f"pairs[{case.index}]", _cell(_input_data(case.input))],
                ["  expected", _cell(expected)],
            ]
            if case.got is not None or not case.message:
                wrong.append(["  got", _cell(got)])
            if case.message:
                wrong.append([f"  {case.outcome}", case.message])
        return [rows for rows in (fields, confused, wrong) if len(rows) > 1]


def save_json(data: Any, path: str | os.PathLike[str]) -> None:
    text = exact_json.dumps(data, indent=2, ensure_ascii=False, ignore_nan=True) + "\n"
    try:
        Path(path).write_bytes(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be written: {error.strerror}.") from None


def _differing(expected: Any, got: Any) -> tuple[Any, Any]:
    """Without the keys that agree, so that the mistake fits on a line."""
    if not (isinstance(expected, dict) and isinstance(got, dict)):
        return expected, got
    keys = [key for key in expected | got if repr(expected.get(key)) != repr(got.get(key))]
    return {key: expected.get(key) for key in keys}, {key: got.get(key) for key in keys}


def _input_data(given: Any) -> Any:
    """A function's input may be anything, and is only there to be recognised."""
    try:
        return json_data(given)
    except ValueError:
        return repr(given)


def _cell(data: Any) -> str:
    text = exact_json.dumps(data, ensure_ascii=False, ignore_nan=True)
    return text if len(text) <= _CELL else text[: _CELL - 3] + "..."
