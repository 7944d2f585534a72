"""Follows every slot that a schema reaches, and turns its value sets into shapes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.errors import SchemaError
from strictcall.exact_json import is_number
from strictcall.grammar.regex.parse import parse_search
from strictcall.schema.read.document import MAX_SUBSCHEMAS
from strictcall.schema.shapes import (
    Array,
    Constant,
    Extra,
    Member,
    Number,
    Object,
    Shape,
    String,
    Value,
)
from strictcall.schema.solve.solver import Solver
from strictcall.schema.solve.value_sets import (
    IMPOSSIBLE,
    Arrays,
    Check,
    Constants,
    Layer,
    Numbers,
    Objects,
    Strings,
    Subschemas,
    ValueSet,
    both,
    meet,
)
from strictcall.schema.write.numbers import listed_numbers, number_rule
from strictcall.schema.write.strings import has_instance

# Kinds of key that an object's patterns may tell apart, and members times counts in its rule.
_MAX_REGIONS = 64
_MAX_COUNTING = 4000


class Resolver:
    def __init__(self, solver: Solver, closed: bool) -> None:
        self._closed = closed
        self.values: list[Value] = []
        self._solver = solver
        self._by_slot: dict[Subschemas, Value] = {}
        self._waiting: list[Value] = []

    def resolve(self, slot: Subschemas) -> Value:
        root = self._value(slot)
        while self._waiting:
            value = self._waiting.pop()
            value_sets = self._solver.solve(value.slot)
            listed = [
                it
                for value_set in value_sets
                if isinstance(value_set, Constants)
                for it in value_set.values
            ]
            value.shapes = self._constants([it.value for it in dict.fromkeys(listed)])
            for value_set in value_sets:
                checkpoint()
                if shape := self._shape(value_set, value.slot[0].node.path if value.slot else "#"):
                    value.shapes.append(shape)
        return root

    def _value(self, slot: Subschemas) -> Value:
        if slot not in self._by_slot:
            if len(self._by_slot) == MAX_SUBSCHEMAS:
                raise SchemaError(
                    f"The schema combines its subschemas in more than {MAX_SUBSCHEMAS} ways, "
                    f"at {slot[0].node.path if slot else '#'}."
                )
            self._by_slot[slot] = value = Value(slot)
            self.values.append(value)
            self._waiting.append(value)
        return self._by_slot[slot]

    def _constants(self, listed: list[Any]) -> list[Shape]:
        shapes: list[Shape] = []
        if texts := tuple(it for it in listed if isinstance(it, str)):
            shapes.append(String(texts))
        if numbers := [it for it in listed if is_number(it)]:
            whole = all(isinstance(it, int) for it in numbers)
            shapes.append(Number(listed_numbers(numbers), "integer" if whole else "number"))
        for it in listed:
            if it is None or isinstance(it, bool):
                shapes.append(Constant(it))
            elif isinstance(it, list):
                shapes.append(Array(tuple(map(self._constant, it)), None, len(it), len(it)))
            elif isinstance(it, dict):
                members = (Member(name, self._constant(part), True) for name, part in it.items())
                shapes.append(Object(tuple(members)))
        return shapes

    def _constant(self, constant: Any) -> Value:
        self.values.append(value := Value((), self._constants([constant])))
        return value

    def _shape(self, value_set: ValueSet, path: str) -> Shape | None:
        match value_set:
            case Strings():
                return shape if has_instance(shape := _string(value_set)) else None
            case Numbers():
                rule, enforced = number_rule(
                    value_set.low, value_set.high, value_set.integer, value_set.step
                )
                deferred_checks = (
                    value_set.deferred_checks
                    if enforced
                    else value_set.deferred_checks | value_set.step_checks
                )
                kind = "integer" if value_set.integer else "number"
                return Number(rule, kind, deferred_checks=deferred_checks) if rule else None
            case Arrays():
                return self._array(value_set)
            case Objects():
                return self._object(value_set, path)
        return None

    def _array(self, value_set: Arrays) -> Array:
        rest = value_set.rest or ()
        prefix = tuple(map(self._value, value_set.prefix[: value_set.most]))
        shape = Array(
            prefix,
            self._value(rest),
            value_set.least,
            value_set.most,
            deferred_checks=value_set.deferred_checks,
        )
        contains = list(value_set.contains)
        if contains and not prefix and value_set.least <= 1 and value_set.most is None:
            shape.witness = self._value(both(rest, contains.pop(0)[0]))
        shape.deferred_checks = shape.deferred_checks.union(check for _, check in contains)
        if not prefix and any(check.keyword == "uniqueItems" for check in shape.deferred_checks):
            # Otherwise a model could start an item for which no value is left.
            items = self._solver.solve(rest)
            listed = [it.values for it in items if isinstance(it, Constants)]
            if len(listed) == len(items):
                size = len({it for values in listed for it in values})
                shape.most = size if shape.most is None else min(size, shape.most)
        return shape

    def _object(self, value_set: Objects, path: str) -> Object:
        names, required = value_set.names(), set(value_set.required)
        sources = {} if self._closed else _sources(value_set)
        members = tuple(
            Member(it, self._value(self._member(value_set, it)), it in required, sources.get(it, 0))
            for it in names
        )
        if len(set(sources.values())) > 1:
            members = _as_declared(members, value_set)
        shape = Object(
            members, (), value_set.least, value_set.most, value_set.needs_extra, value_set.keys
        )
        shape.deferred_checks, shape.mixed = value_set.deferred_checks, not self._closed
        if not any(layer.rest == IMPOSSIBLE and not layer.patterns for layer in value_set.layers):
            shape.extras = tuple(
                self._extras(value_set, shape, (*names, *sorted(value_set.absent)))
            )
        if shape.least <= len(required):
            shape.least = 0
        if shape.most is not None and shape.most >= len(names) and not shape.extras:
            shape.most = None
        counts = min(len(names), max(shape.least, shape.most or 0))
        if counts > 1 and counts * len(names) > _MAX_COUNTING:
            shape.deferred_checks |= {Check("minProperties", path), Check("maxProperties", path)}
            shape.least, shape.most = 0, None
        return shape

    def _member(self, value_set: Objects, name: str) -> Subschemas:
        allowed = not value_set.keys or self._solver.holds(value_set.keys, name)
        return value_set.slot(name) if allowed else IMPOSSIBLE

    def _extras(self, value_set: Objects, shape: Object, names: tuple[str, ...]) -> Iterator[Extra]:
        sources = list(dict.fromkeys(it for layer in value_set.layers for it, _ in layer.patterns))
        for key in self._solver.solve(value_set.keys) if value_set.keys else [Strings()]:
            if isinstance(key, Constants):
                for datum in key.values:
                    if isinstance(name := datum.value, str) and name not in names:
                        yield Extra(String((name,)), self._value(value_set.slot(name)))
            elif strings := meet(key, Strings(excluded=names)):
                assert isinstance(strings, Strings)
                if (unsaid := _string(strings).deferred_checks) and value_set.keys:
                    path = value_set.keys[0].node.path
                    shape.deferred_checks |= {
                        Check("propertyNames", path.removesuffix("/propertyNames"))
                    }
                for keys, found in _regions(strings, sources, value_set, shape):
                    slot: Subschemas = ()
                    for layer in value_set.layers:
                        slot = both(slot, _region_slot(layer, found))
                    yield Extra(replace(_string(keys), deferred_checks=unsaid), self._value(slot))


def _sources(value_set: Objects) -> dict[str, int]:
    """A name belongs to the subschema that declares the most. One that none declares is alone."""
    sources = {name: -number for number, name in enumerate(value_set.names(), 1)}
    for number, layer in enumerate(_declaring(value_set)):
        sources.update(dict.fromkeys(layer.properties, number))
    return sources


def _as_declared(members: tuple[Member, ...], value_set: Objects) -> tuple[Member, ...]:
    """Puts the members of each source in that source's order, in the places that they have."""
    by_name = {member.name: member for member in members}
    queues = {
        number: iter([by_name[name] for name in layer.properties if by_name[name].source == number])
        for number, layer in enumerate(_declaring(value_set))
    }
    return tuple(next(queues[it.source]) if it.source in queues else it for it in members)


def _declaring(value_set: Objects) -> list[Layer]:
    return sorted((it for it in value_set.layers if it.node), key=lambda it: len(it.properties))


def _string(value_set: Strings) -> String:
    shape = String(
        None,
        value_set.least,
        value_set.most,
        value_set.patterns,
        value_set.banned,
        value_set.excluded,
    )
    shape.deferred_checks = value_set.deferred_checks
    return shape


def _regions(
    keys: Strings, sources: list[str], value_set: Objects, shape: Object
) -> list[tuple[Strings, dict[str, bool | None]]]:
    """Splits keys by the patterns that they match. None stands for "perhaps"."""
    regions: list[tuple[Strings, dict[str, bool | None]]] = [(keys, {})]
    if not has_instance(_string(keys)):
        return []
    for source in sources:
        pattern = parse_search(source)
        split = []
        for region, found in regions:
            checkpoint()
            inside = replace(region, patterns=(*region.patterns, pattern))
            outside = replace(region, banned=(*region.banned, pattern))
            if len(regions) >= _MAX_REGIONS:
                split.append((region, {**found, source: None}))
            elif not has_instance(_string(inside)):
                split.append((region, found))
            else:
                split.append((inside, {**found, source: pattern.exact or None}))
                if has_instance(_string(outside)):
                    split.append((outside, found))
        regions = split
    unsure = {source for _, found in regions for source, sure in found.items() if not sure}
    for layer in value_set.layers:
        if layer.node and any(source in unsure for source, _ in layer.patterns):
            keywords = {"patternProperties", "additionalProperties"} & layer.node.keywords.keys()
            shape.deferred_checks |= {Check(keyword, layer.node.path) for keyword in keywords}
    return regions


def _region_slot(layer: Layer, found: dict[str, bool | None]) -> Subschemas:
    candidates = [(found[source], slot) for source, slot in layer.patterns if source in found]
    if not candidates:
        return layer.rest or ()
    if len(candidates) == 1 and layer.rest == IMPOSSIBLE:
        return candidates[0][1]
    return sum((slot for sure, slot in candidates if sure), ())
