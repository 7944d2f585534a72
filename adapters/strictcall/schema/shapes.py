"""What a schema comes to: a graph of values, each a choice of shapes that has some instance."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from strictcall.grammar.regex.parse import ParsedRegex
from strictcall.grammar.rules import Rule
from strictcall.schema.solve.value_sets import Check, Subschemas


@dataclass(eq=False)
class Value:
    """Values refer to one another, in cycles if the schema is recursive."""

    slot: Subschemas = field(default=(), repr=False)
    shapes: list["Shape"] = field(default_factory=list, repr=False)

    @property
    def types(self) -> frozenset[str]:
        """The JSON types that it may have. A "number" may be an integer too."""
        return frozenset(shape.type for shape in self.shapes)


@dataclass(eq=False, kw_only=True)
class _Shape:
    # What the shape admits although the schema does not.
    deferred_checks: frozenset[Check] = frozenset()

    def children(self) -> Iterator[Value]:
        return iter(())


@dataclass(eq=False)
class Constant(_Shape):
    value: bool | None

    @property
    def type(self) -> str:
        return "null" if self.value is None else "boolean"


@dataclass(eq=False)
class Number(_Shape):
    # Its spellings in JSON.
    rule: Rule
    type: str


@dataclass(eq=False)
class String(_Shape):
    """One of `choices`, if there are any. Otherwise any text that fits the other fields."""

    choices: tuple[str, ...] | None = None
    least: int = 0
    most: int | None = None
    patterns: tuple[ParsedRegex, ...] = ()
    banned: tuple[ParsedRegex, ...] = ()
    excluded: tuple[str, ...] = ()
    type = "string"


@dataclass(eq=False)
class Array(_Shape):
    prefix: tuple[Value, ...] = ()
    rest: Value | None = None
    least: int = 0
    most: int | None = None
    # If set, at least one item is this value. There is no prefix then, and there are no bounds.
    witness: Value | None = None
    type = "array"

    def at(self, index: int) -> list[Value]:
        if index < len(self.prefix):
            return [self.prefix[index]]
        return [value for value in (self.rest, self.witness) if value]

    def children(self) -> Iterator[Value]:
        yield from self.prefix
        yield from self.at(len(self.prefix))


class Member(NamedTuple):
    name: str
    value: Value
    required: bool
    # Members keep their order among those with the same source: the subschema that declares them.
    source: int = 0


class Extra(NamedTuple):
    """Members under keys that the schema does not list."""

    key: String
    value: Value


@dataclass(eq=False)
class Object(_Shape):
    members: tuple[Member, ...] = ()
    extras: tuple[Extra, ...] = ()
    # Bounds on the count of all members.
    least: int = 0
    most: int | None = None
    needs_extra: bool = False
    # What every key must satisfy.
    keys: Subschemas = ()
    # Set if extras may stand anywhere, not only at the end.
    mixed: bool = False
    type = "object"

    def children(self) -> Iterator[Value]:
        yield from (member.value for member in self.members)
        yield from (extra.value for extra in self.extras)


Shape = Constant | Number | String | Array | Object
