"""What a schema allows at one place in a value, and which keyword refuses something else."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jsonschema_rs

from strictcall.pointer import Path
from strictcall.schema.check.cursor import at
from strictcall.schema.check.validators import Validators
from strictcall.schema.schema import Schema
from strictcall.schema.shapes import Object, String, Value
from strictcall.schema.solve.prune import reachable


class Refusal(NamedTuple):
    keyword: str
    reason: str


class Place:
    """Where the schema has branches, it allows what any of them does."""

    def __init__(self, schema: Schema, path: Path) -> None:
        self._validators = schema._validators  # noqa: SLF001
        self._values: list[Value] = [schema.root]
        self._parents: list[Object] = []
        self._step = path[-1] if path else None
        for step in path:
            shapes = [shape for value in self._values for shape in value.shapes]
            self._parents = [shape for shape in shapes if isinstance(shape, Object)]
            self._values = list(dict.fromkeys(it for shape in shapes for it in at(shape, step)))
        shapes = [shape for value in self._values for shape in value.shapes]
        strings = [shape for shape in shapes if isinstance(shape, String)]
        # There are none under a key that the schema lacks.
        self.types = {shape.type for shape in shapes}
        self.objects = [shape for shape in shapes if isinstance(shape, Object)]
        self.nullable = "null" in self.types
        self.choices = [choice for shape in strings for choice in shape.choices or ()]
        self.patterned = any(shape.patterns for shape in strings)
        self.takes_any_text = any(map(_is_free, strings))
        self.is_enum = bool(strings) and all(shape.choices for shape in strings)

    @property
    def optional(self) -> bool:
        """Whether it is a member that may be left out."""
        members = (member for parent in self._parents for member in parent.members)
        required = [member.required for member in members if member.name == self._step]
        return bool(self._parents) and not any(required)

    def as_in_source(self, value: Any) -> Any:
        """A quote with its source's own white space. Any other value stays as it is."""
        find = self._validators.find
        is_quote = find and isinstance(value, str) and not self.takes_any_text
        return str(quote) if find and is_quote and (quote := find(value)) else value

    def refusal(self, value: Any) -> Refusal | None:
        refusals = [_refusal(self._validators, option, value) for option in self._values]
        found = [refusal for refusal in refusals if refusal]
        return _most_telling(found) if found and len(found) == len(refusals) else None


def has_nulls(schema: Schema) -> bool:
    return any("null" in value.types for value in reachable(schema.root))


def _is_free(shape: String) -> bool:
    limits = (shape.least, shape.patterns, shape.banned, shape.excluded)
    return shape.choices is None and shape.most is None and not any(limits)


def _refusal(validators: Validators, option: Value, value: Any) -> Refusal | None:
    for node, negated_by in option.slot:
        errors = list(validators.of(node).iter_errors(value))
        if negated_by and not errors:
            return Refusal(negated_by.keyword, f"it is ruled out by {negated_by.keyword}")
        if errors and not negated_by:
            return _most_telling(map(_explained, errors))
    return None


def _explained(error: jsonschema_rs.ValidationError) -> Refusal:
    branches = [inner for branch in getattr(error.kind, "context", ()) for inner in branch]
    if branches:
        return _most_telling(map(_explained, branches))
    return Refusal(str(error.schema_path[-1]) if error.schema_path else "not", error.message[:300])


def _most_telling(refusals: Iterable[Refusal]) -> Refusal:
    """A branch of another type, such as the null of an optional value, says least."""
    return min(refusals, key=lambda refusal: refusal.keyword == "type")
