"""Sets of JSON values of one type, and their intersection.

What a member or an item must satisfy stays a list, `Subschemas`, until it is needed.
That keeps recursive schemas finite.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from strictcall import exact_json
from strictcall._pickles import stored
from strictcall.grammar.regex.parse import ParsedRegex
from strictcall.schema.check.validation import matches
from strictcall.schema.read.document import FALSE, TRUE, Node, aliased


@stored
@dataclass(frozen=True, order=True)
class Check:
    """A keyword that validation enforces instead of the grammar, and the subschema that has it."""

    keyword: str
    path: str


class Term(NamedTuple):
    node: Node
    # If set, the value must not match the node, because of this keyword.
    negated_by: Check | None = None


Subschemas = tuple[Term, ...]
IMPOSSIBLE: Subschemas = (Term(FALSE),)
_T = TypeVar("_T")


def slot_of(node: Node | None) -> Subschemas:
    return () if node is None or node is TRUE else (Term(aliased(node)),)


def both(first: tuple[_T, ...], second: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


@dataclass(frozen=True)
class ValueSet:
    # Checks that the other fields leave out.
    deferred_checks: frozenset[Check] = frozenset()
    # Negated terms, which are subtracted once everything else is known.
    unless: Subschemas = ()
    # Set if the fields leave out some valid values, as a format's regex does.
    narrowed: bool = False


@dataclass(frozen=True)
class Constants(ValueSet):
    values: tuple["Datum", ...] = ()
    # Set if validation has yet to say which of the values fit.
    unsifted: bool = False


@dataclass(frozen=True)
class Strings(ValueSet):
    least: int = 0
    most: int | None = None
    patterns: tuple[ParsedRegex, ...] = ()
    banned: tuple[ParsedRegex, ...] = ()
    excluded: tuple[str, ...] = ()


class Bound(NamedTuple):
    value: Fraction
    exclusive: bool


@dataclass(frozen=True)
class Numbers(ValueSet):
    low: Bound | None = None
    high: Bound | None = None
    # True: only integers. False: no integers.
    integer: bool | None = None
    step: Fraction | None = None
    # The checks to defer if no regex says `step`.
    step_checks: frozenset[Check] = frozenset()


@dataclass(frozen=True)
class Arrays(ValueSet):
    least: int = 0
    most: int | None = None
    prefix: tuple[Subschemas, ...] = ()
    # None if the schema says nothing of them.
    rest: Subschemas | None = None
    # Each is satisfied by some item, and comes with the check to defer if no rule says so.
    contains: tuple[tuple[Subschemas, Check], ...] = ()

    def slot(self, index: int) -> Subschemas:
        return self.prefix[index] if index < len(self.prefix) else self.rest or ()


@dataclass(frozen=True, eq=False)
class Layer:
    """What one subschema says of an object's members."""

    properties: dict[str, Subschemas]
    patterns: tuple[tuple[str, Subschemas], ...] = ()
    rest: Subschemas | None = None
    # The subschema, if it has `properties` or `patternProperties` of its own.
    node: Node | None = None

    def slot(self, name: str) -> Subschemas:
        found = [slot for pattern, slot in self.patterns if matches(pattern, name)]
        if name in self.properties:
            found.append(self.properties[name])
        return sum(found, ()) if found else self.rest or ()


@dataclass(frozen=True)
class Objects(ValueSet):
    least: int = 0
    most: int | None = None
    layers: tuple[Layer, ...] = ()
    required: tuple[str, ...] = ()
    absent: frozenset[str] = frozenset()
    keys: Subschemas = ()
    # Set if there must be a member that is not one of `names`.
    needs_extra: bool = False

    def names(self) -> list[str]:
        listed = [name for layer in self.layers for name in layer.properties]
        return list(dict.fromkeys([*listed, *self.required]))

    def slot(self, name: str) -> Subschemas:
        if name in self.absent:
            return IMPOSSIBLE
        slot: Subschemas = ()
        for layer in self.layers:
            slot = both(slot, layer.slot(name))
        return slot


class Datum:
    """A JSON value that compares as JSON Schema does: 1 is 1.0, and is not true."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = _identity(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Datum) and self._key == other._key


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _identity(inner)) for name, inner in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    if isinstance(value, float):
        return exact_json.exact(value)
    return (bool, value) if isinstance(value, bool) else value


def constants(values: Iterable[Any]) -> Constants:
    return Constants(values=tuple(dict.fromkeys(map(Datum, values))))


def exact(number: float | Decimal) -> Fraction:
    """The number as it is written, not as binary floating point has it."""
    return Fraction(exact_json.exact(number))


KINDS: dict[type, type[ValueSet]] = {
    str: Strings,
    int: Numbers,
    float: Numbers,
    Decimal: Numbers,
    list: Arrays,
    dict: Objects,
}
PLAIN = {kind: kind() for kind in KINDS.values()}
ANYTHING = (constants([None, True, False]), *PLAIN.values())
INTEGERS = Numbers(integer=True)


def meet(first: ValueSet, second: ValueSet) -> ValueSet | None:
    """The values in both. None if there are plainly none."""
    if isinstance(first, Constants):
        return _among(first, second)
    if isinstance(second, Constants):
        return _among(second, first)
    if type(first) is not type(second):
        return None
    if first is PLAIN[type(first)] or second is PLAIN[type(first)]:
        return second if first is PLAIN[type(first)] else first
    fields: dict[str, Any] = {
        "deferred_checks": first.deferred_checks | second.deferred_checks,
        "unless": both(first.unless, second.unless),
        "narrowed": first.narrowed or second.narrowed,
    }
    if isinstance(first, Numbers) and isinstance(second, Numbers):
        return _meet_numbers(first, second, fields)
    assert isinstance(first, Strings | Arrays | Objects)
    assert isinstance(second, Strings | Arrays | Objects)
    fields["least"] = max(first.least, second.least)
    fields["most"] = min((it.most for it in (first, second) if it.most is not None), default=None)
    if fields["most"] is not None and fields["least"] > fields["most"]:
        return None
    match first, second:
        case Strings(), Strings():
            return Strings(
                patterns=both(first.patterns, second.patterns),
                banned=both(first.banned, second.banned),
                excluded=both(first.excluded, second.excluded),
                **fields,
            )
        case Arrays(), Arrays():
            size = max(len(first.prefix), len(second.prefix))
            return Arrays(
                prefix=tuple(both(first.slot(at), second.slot(at)) for at in range(size)),
                rest=second.rest if first.rest is None else both(first.rest, second.rest or ()),
                contains=both(first.contains, second.contains),
                **fields,
            )
    assert isinstance(first, Objects) and isinstance(second, Objects)
    met = Objects(
        layers=both(first.layers, second.layers),
        required=both(first.required, second.required),
        absent=first.absent | second.absent,
        keys=both(first.keys, second.keys),
        needs_extra=first.needs_extra or second.needs_extra,
        **fields,
    )
    return met if met.absent.isdisjoint(met.required) else None


def _among(listed: Constants, other: ValueSet) -> Constants | None:
    if isinstance(other, Constants):
        fewer, more = sorted((listed.values, other.values), key=len)
        values = tuple(filter(set(fewer).__contains__, more))
        unsifted = other.unsifted or bool(other.unless or other.deferred_checks)
    else:
        values = tuple(it for it in listed.values if KINDS.get(type(it.value)) is type(other))
        if other == INTEGERS:
            values = tuple(it for it in values if it.value == int(it.value))
        unsifted = other not in (PLAIN[type(other)], INTEGERS)
    return replace(listed, values=values, unsifted=listed.unsifted or unsifted) if values else None


def _meet_numbers(first: Numbers, second: Numbers, fields: dict[str, Any]) -> Numbers | None:
    if {first.integer, second.integer} == {True, False}:
        return None
    low = max(filter(None, (first.low, second.low)), default=None)
    highs = filter(None, (first.high, second.high))
    high = min(highs, key=lambda bound: (bound.value, not bound.exclusive), default=None)
    if low and high and (low.value, low.exclusive or high.exclusive) > (high.value, False):
        return None
    return Numbers(
        low=low,
        high=high,
        integer=second.integer if first.integer is None else first.integer,
        step=common_multiple(first.step, second.step),
        step_checks=first.step_checks | second.step_checks,
        **fields,
    )


def common_multiple(first: Fraction | None, second: Fraction | None) -> Fraction | None:
    if first is None or second is None:
        return first or second
    numerator = math.lcm(first.numerator, second.numerator)
    return Fraction(numerator, math.gcd(first.denominator, second.denominator))


def deferring(value_set: ValueSet, *checks: Check) -> ValueSet:
    return replace(value_set, deferred_checks=value_set.deferred_checks.union(checks))
