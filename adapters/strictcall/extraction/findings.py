"""What was found of a document's record, before it is validated."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from strictcall import exact_json
from strictcall.extraction.disagreements import Disagreement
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

    def add(self, part: Result[Any], path: str = "", within: str = "") -> None:
        """What is known about the part of the value at `path`, which `part` has at `within`."""

        def moved(inner: str) -> str:
            return path + inner.removeprefix(within)

        own = ((inner, it) for inner, it in part.fields.items() if inner.startswith(within))
        self.fields |= {moved(inner): it for inner, it in own if moved(inner)}
        self.conflicts += (dataclasses.replace(it, path=moved(it.path)) for it in part.conflicts)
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
        """For a checkpoint: one entry for the value, and one whose text has the places."""
        spans = {path: [span.start, span.end] for path, span in self.spans.items()}
        rivals = [it.as_dict() for it in self.conflicts if isinstance(it, Disagreement)]
        refused = tuple(it for it in self.conflicts if not isinstance(it, Disagreement))
        entry = dataclasses.replace(self.as_result(), conflicts=refused)
        places = exact_json.dumps([spans, rivals])
        return [entry, dataclasses.replace(entry, text=places, conflicts=(), fields={})]

    @classmethod
    def of_record(cls, record: Record) -> Self:
        entry, places = record
        offsets, rivals = exact_json.plain_loads(places.text)
        spans = {path: Span(*span) for path, span in offsets.items()}
        conflicts = [*entry.conflicts, *(Disagreement(**it) for it in rivals)]
        value, fields = exact_json.loads(entry.text), dict(entry.fields)
        return cls(value, spans, fields, conflicts, entry.shortened, entry.usage, entry.timings)


def _sum(first: Any, second: Any) -> Any:
    pairs = zip(dataclasses.astuple(first), dataclasses.astuple(second), strict=True)
    return type(first)(*map(sum, pairs))
