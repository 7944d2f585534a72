"""Rewrites a subschema as a union of value sets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.grammar.regex.parse import parse_search
from strictcall.schema.quotes import quote
from strictcall.schema.quotes.passages import Passages
from strictcall.schema.read.document import TRUE, Node, aliased
from strictcall.schema.read.formats import format_regexes
from strictcall.schema.read.keywords import TYPES
from strictcall.schema.solve.overlaps import Overlaps
from strictcall.schema.solve.value_sets import (
    ANYTHING,
    PLAIN,
    Arrays,
    Bound,
    Check,
    Layer,
    Numbers,
    Objects,
    Strings,
    Subschemas,
    Term,
    ValueSet,
    both,
    constants,
    deferring,
    exact,
    meet,
    slot_of,
)

Union = Sequence[ValueSet]

# Combining unions multiplies their sizes. Past this many, a keyword is checked after instead.
MAX_ALTERNATIVES = 64
_MAX_PAIRS = 100_000
# The same for the pairs of a oneOf's branches that neither type nor tag tells apart.
_MAX_RIVALRIES = 25_000
_FEW_RIVALS = 4
_NOT_OBJECTS = tuple(value_set for value_set in ANYTHING if not isinstance(value_set, Objects))


class Expander:
    def __init__(self, passages: Passages | None) -> None:
        self._passages = passages
        self._unions: dict[Node, Union] = {TRUE: ANYTHING}

    def slot(self, slot: Subschemas) -> Union:
        union: Union = ANYTHING
        for node, negated_by in slot:
            if negated_by:
                union = _unless(union, (Term(node, negated_by),))
            else:
                union = _intersect(union, self.node(node), _choice_in(node))
        return union

    def node(self, node: Node) -> Union:
        if node not in self._unions:
            checkpoint()
            union = own = _own(node, self._passages)
            # The members of a schema that it extends come first, if it names that schema first.
            before: Union = ANYTHING
            seen_own = "properties" not in node.keywords
            for key in node.keywords:
                seen_own = seen_own or key == "properties"
                for other, check in self._applied(node, key):
                    if seen_own or key not in ("$ref", "allOf"):
                        union = _intersect(union, other, check)
                    else:
                        before = _intersect(before, other, check)
            union = _intersect(before, union, _choice_in(node))
            if not {"unevaluatedProperties", "unevaluatedItems"}.isdisjoint(node.keywords):
                union = [
                    _unevaluated(value_set, node, narrowed=union is not own) for value_set in union
                ]
            self._unions[node] = union
        return self._unions[node]

    def _applied(self, node: Node, key: str) -> Iterator[tuple[Union, Check]]:
        """The unions that a keyword asks a value to be in, each with the check that stands in."""
        value, check = node.keywords[key], Check(key, node.path)
        match key:
            case "enum":
                yield [constants(value)] if value else [], check
            case "const":
                yield [constants([value])], check
            case "$ref":
                yield self.node(value), _choice_in(value)
            case "allOf":
                yield from ((self.node(part), _choice_in(part)) for part in value)
            case "anyOf":
                yield [value_set for part in value for value_set in self.node(part)], check
            case "oneOf":
                yield list(self._one_of(value, node.keywords.get("required", ()), check)), check
            case "not":
                yield [] if value is TRUE else _unless(ANYTHING, (Term(value, check),)), check
            case "if" if "then" in node.keywords or "else" in node.keywords:
                then, otherwise = (
                    self.node(node.keywords.get(it, TRUE)) for it in ("then", "else")
                )
                passed = _intersect(self.node(value), then, check)
                yield [*passed, *_unless(otherwise, (Term(value, check),))], check
            case "dependentRequired" | "dependentSchemas":
                for name, need in value.items():
                    if isinstance(need, Node):
                        present = _intersect([Objects(required=(name,))], self.node(need), check)
                    else:
                        present = [Objects(required=both((name,), tuple(need)))]
                    yield [*_NOT_OBJECTS, Objects(absent=frozenset({name})), *present], check

    def _one_of(
        self, parts: list[Node], required: Sequence[str], check: Check
    ) -> Iterator[ValueSet]:
        branches = [self.node(part) for part in parts]
        overlaps = Overlaps(branches, required)
        most = max(_MAX_RIVALRIES // len(parts), _FEW_RIVALS)
        for number, branch in enumerate(branches):
            for value_set in (it for it in branch if not overlaps.cover(number, it)):
                checkpoint()
                if (others := overlaps.of(number, value_set, most)) is None:
                    yield deferring(value_set, check)
                elif terms := tuple(Term(aliased(parts[other]), check) for other in others):
                    yield from _unless([value_set], terms)
                else:
                    yield value_set


def _intersect(first: Union, second: Union, check: Check) -> Union:
    if first is ANYTHING or second is ANYTHING:
        return second if first is ANYTHING else first
    if len(first) * len(second) <= _MAX_PAIRS:
        met: list[ValueSet] = []
        for one in first:
            checkpoint()
            met += filter(None, (meet(one, other) for other in second))
        if len(met) <= max(MAX_ALTERNATIVES, len(first) + len(second)):
            return met
    return [deferring(value_set, check) for value_set in first]


def _unless(union: Union, terms: Subschemas) -> Union:
    return [replace(value_set, unless=value_set.unless + terms) for value_set in union]


def _choice_in(node: Node) -> Check:
    choices = ("anyOf", "oneOf", "if", "dependentRequired", "dependentSchemas")
    node = aliased(node)
    return Check(next((key for key in choices if key in node.keywords), "allOf"), node.path)


def _own(node: Node, passages: Passages | None) -> Union:
    """What the node says by itself, without the subschemas that it applies in place."""
    types = node.keywords.get("type", TYPES)
    listed = [
        value for value in (None, True, False) if ("null" if value is None else "boolean") in types
    ]
    union: list[ValueSet] = [constants(listed)] if listed else []
    if "string" in types:
        is_quote = node.keywords.get("format") == quote.FORMAT
        union.append(
            _quotes(node, passages) if is_quote else _strings(node, node.keywords.get("format"))
        )
    if "number" in types or "integer" in types:
        union.append(_numbers(node, None if "number" in types else True))
    if "array" in types:
        union.append(_arrays(node))
    if "object" in types:
        union.append(_objects(node))
    union = [plain if (plain := PLAIN.get(type(it))) == it and plain else it for it in union]
    return ANYTHING if tuple(union) == ANYTHING else union


def _counts(node: Node, what: str) -> dict[str, Any]:
    return {"least": node.keywords.get(f"min{what}", 0), "most": node.keywords.get(f"max{what}")}


def _deferred(node: Node, *keywords: str) -> frozenset[Check]:
    return frozenset(Check(keyword, node.path) for keyword in keywords)


def _quotes(node: Node, passages: Passages | None) -> Strings:
    """Until the sources are known, any text may be a passage."""
    strings = _strings(node, None)
    if passages:
        return replace(strings, patterns=(passages, *strings.patterns))
    checks = strings.deferred_checks | _deferred(node, quote.FORMAT)
    return replace(strings, least=max(strings.least, 1), deferred_checks=checks)


def _strings(node: Node, name: str | None) -> Strings:
    pattern = node.keywords.get("pattern")
    patterns = () if pattern is None else (parse_search(pattern),)
    formatted = format_regexes(name) if name else ()
    unsaid = ["pattern" for it in patterns if not it.exact]
    unsaid += ["format"] if name and not formatted else []
    return Strings(
        deferred_checks=_deferred(node, *unsaid),
        narrowed=bool(formatted),
        patterns=patterns + formatted,
        **_counts(node, "Length"),
    )


def _numbers(node: Node, integer: bool | None) -> Numbers:
    def bounds(*keys: str) -> list[Bound]:
        given = (key for key in keys if key in node.keywords)
        return [Bound(exact(node.keywords[key]), key.startswith("exclusive")) for key in given]

    step = node.keywords.get("multipleOf")
    highs = bounds("exclusiveMaximum", "maximum")
    return Numbers(
        low=max(bounds("minimum", "exclusiveMinimum"), default=None),
        high=min(highs, key=lambda bound: bound.value, default=None),
        integer=integer,
        step=exact(step) if step else None,
        step_checks=_deferred(node, "multipleOf") if step else frozenset(),
    )


def _arrays(node: Node) -> Arrays:
    found = node.keywords
    counts = _counts(node, "Items")
    unsaid = ["uniqueItems"] if found.get("uniqueItems") and counts["most"] not in (0, 1) else []
    contains: tuple[tuple[Subschemas, Check], ...] = ()
    if "contains" in found:
        needed = found.get("minContains", 1)
        counts["least"] = max(counts["least"], needed)
        if needed:
            contains = ((slot_of(found["contains"]), Check("contains", node.path)),)
        counted = ["minContains"] if needed > 1 else []
        if "maxContains" in found:
            counted.append("maxContains")
        unsaid += ["contains", *counted] if counted else []
    return Arrays(
        deferred_checks=_deferred(node, *unsaid),
        prefix=tuple(map(slot_of, found.get("prefixItems", ()))),
        rest=slot_of(found["items"]) if "items" in found else None,
        contains=contains,
        **counts,
    )


def _objects(node: Node) -> Objects:
    found = node.keywords
    layers: tuple[Layer, ...] = ()
    if not {"properties", "patternProperties", "additionalProperties"}.isdisjoint(found):
        layer = Layer(
            {name: slot_of(inner) for name, inner in found.get("properties", {}).items()},
            tuple((it, slot_of(inner)) for it, inner in found.get("patternProperties", {}).items()),
            slot_of(found["additionalProperties"]) if "additionalProperties" in found else None,
            node,
        )
        layers = (layer,)
    return Objects(
        layers=layers,
        required=tuple(found.get("required", ())),
        keys=slot_of(found.get("propertyNames")),
        **_counts(node, "Properties"),
    )


def _unevaluated(value_set: ValueSet, node: Node, narrowed: bool) -> ValueSet:
    """Each alternative evaluates what its own subschemas name, though a value may fit several."""
    members, items = (node.keywords.get(f"unevaluated{it}") for it in ("Properties", "Items"))
    if (
        isinstance(value_set, Objects)
        and members
        and all(it.rest is None for it in value_set.layers)
    ):
        layers = (*value_set.layers, beyond(value_set.layers, slot_of(members)))
        return replace(value_set, layers=layers, narrowed=value_set.narrowed or narrowed)
    if isinstance(value_set, Arrays) and items and value_set.rest is None:
        if value_set.contains:
            return deferring(value_set, Check("unevaluatedItems", node.path))
        return replace(value_set, rest=slot_of(items), narrowed=value_set.narrowed or narrowed)
    return value_set


def beyond(layers: tuple[Layer, ...], rest: Subschemas, *names: str) -> Layer:
    """A layer that applies `rest` to the members that `layers` and `names` do not mention."""
    listed = [name for layer in layers for name in layer.properties]
    patterns = tuple((pattern, ()) for layer in layers for pattern, _ in layer.patterns)
    return Layer(dict.fromkeys([*listed, *names], ()), patterns, rest)
