"""What was found of a document's record, before it is validated."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from strictcall import exact_json
from strictcall.extraction.records import Record
from strictcall.messages import Conflict, Timings, Usage
from strictcall.result import Field, Result
from strictcall.schema.quotes.search import Span


@dataclass
class Findings:
    # As JSON data.
    value: Any = field(default_factory=dict)
    spans: dict[str, Span] = field(default_factory=dict)
    fields: dict[str, Field] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    shortened: bool = False
    usage: Usage = field(default_factory=lambda: Usage(0, 0, 0))
    timings: Timings = field(default_factory=lambda: Timings(0, 0, 0.0, 0.0))

    def add(self, part: Result[Any], path: str = "") -> None:
        """What is known about the part of the value at `path`."""
        self.fields |= {path + inner: it for inner, it in part.fields.items() if path + inner}
        self.conflicts += (dataclasses.replace(it, path=path + it.path) for it in part.conflicts)
        self.shortened |= part.shortened

    def add_spans(self, spans: Mapping[str, Span], path: str = "") -> None:
        self.spans |= {path + inner: span for inner, span in spans.items()}

    def count(self, usage: Usage, timings: Timings) -> None:
        self.usage, self.timings = _sum(self.usage, usage), _sum(self.timings, timings)

    def as_result(self) -> Result[None]:
        return Result(
            value=None,
            text=exact_json.dumps(self.value, ensure_ascii=False),
            usage=self.usage,
            timings=self.timings,
            shortened=self.shortened,
            conflicts=tuple(self.conflicts),
            fields=self.fields,
        )

    def as_record(self) -> Record:
        """For a checkpoint: one entry for the value, and one whose text has the spans."""
        spans = {path: [span.start, span.end] for path, span in self.spans.items()}
        entry = self.as_result()
        return [entry, dataclasses.replace(entry, text=json.dumps(spans), conflicts=(), fields={})]

    @classmethod
    def of_record(cls, record: Record) -> Self:
        entry, places = record
        spans = {path: Span(*span) for path, span in json.loads(places.text).items()}
        value, fields, conflicts = exact_json.loads(entry.text), entry.fields, entry.conflicts
        return cls(
            value, spans, dict(fields), list(conflicts), entry.shortened, entry.usage, entry.timings
        )


def _sum(first: Any, second: Any) -> Any:
    pairs = zip(dataclasses.astuple(first), dataclasses.astuple(second), strict=True)
    return type(first)(*map(sum, pairs))
