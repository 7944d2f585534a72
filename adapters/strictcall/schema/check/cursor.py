"""Checks the parts of a value as they are written, where the grammar alone does not."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from strictcall.exact_json import plain
from strictcall.schema.check.validation import first_failure, matches
from strictcall.schema.check.validators import Validators
from strictcall.schema.quotes.quote import finding
from strictcall.schema.read.formats import DECIMAL, format_regexes
from strictcall.schema.shapes import Array, Object, Shape, String, Value
from strictcall.schema.solve.value_sets import Datum, Subschemas

# Checked item by item and key by key, so that the whole is not held back.
_PIECEWISE = ("uniqueItems", "propertyNames")


@dataclass(eq=False)
class Hook:
    """The checks at one place in a value, and under it. Hooks form cycles for recursive types."""

    # Takes the complete value as parsed JSON, and returns the reason if it fails.
    check: Callable[[Any], str | None] | None = None
    members: dict[str, "Hook"] = field(default_factory=dict)
    # For every item of an array, or every value of a map.
    each: "Hook | None" = None

    def child(self, step: str | int) -> "Hook | None":
        return self.members.get(step, self.each) if isinstance(step, str) else self.each


class CheckIndex:
    """What the cursors of one schema share."""

    def __init__(self, values: list[Value], validators: Validators) -> None:
        self._validators = validators
        self.find = validators.find
        parents: dict[Value, list[Value]] = defaultdict(list)
        waiting = []
        for value in values:
            for shape in value.shapes:
                if shape.deferred_checks or (isinstance(shape, Object) and shape.extras):
                    waiting.append(value)
                for child in shape.children():
                    parents[child].append(value)
        # The values that have a check at them or under them.
        self.watched: set[Value] = set()
        while waiting:
            if (value := waiting.pop()) not in self.watched:
                self.watched.add(value)
                waiting += parents[value]

    def problem(self, slot: Subschemas, value: Any) -> str | None:
        for node, negated_by in slot:
            failure = first_failure(self._validators.of(node), value)
            if negated_by and not failure:
                rule = f"{negated_by.keyword} at {negated_by.path}"
                return f"{plain(value)!r:.100} is ruled out by {rule}"
            if failure and not negated_by:
                return failure[0]
        return None


@dataclass(frozen=True)
class Cursor:
    """A place in the value being written. It faults only what no completion could make valid."""

    _index: CheckIndex
    # The value must be one of these. There are several where the schema has branches.
    _values: tuple[Value, ...]
    _hook: Hook | None
    # The items that this one may not repeat.
    _earlier: tuple[Any, ...] = ()

    @property
    def needs_check(self) -> bool:
        """Whether to hold the value back until `problem` has passed it."""
        deferred_checks = (check for shape in self._shapes() for check in shape.deferred_checks)
        whole = any(check.keyword not in _PIECEWISE for check in deferred_checks)
        return whole or bool(self._earlier or (self._hook and self._hook.check))

    @property
    def keys_need_check(self) -> bool:
        """Whether it takes free keys, each of which `key_problem` has to pass."""
        return any(isinstance(shape, Object) and shape.extras for shape in self._shapes())

    def problem(self, value: Any) -> str | None:
        """Why the complete value fails, if it does. It may run users' validators."""
        if self._earlier and Datum(value) in map(Datum, self._earlier):
            return f"{plain(value)!r:.100} repeats an earlier item, against uniqueItems"
        problems = [self._index.problem(it.slot, value) for it in self._values]
        if problems and all(problems):
            return problems[0]
        if not (self._hook and self._hook.check):
            return None
        with finding(self._index.find):
            return self._hook.check(with_decimals(value, self._values, str))

    def key_problem(self, key: str, earlier: dict[str, Any]) -> str | None:
        if key in earlier:
            return f"the key {key!r:.100} is repeated"
        objects = (shape for shape in self._shapes() if isinstance(shape, Object))
        problems = [self._index.problem(shape.keys, key) for shape in objects]
        return problems[0] if problems and all(problems) else None

    def child(self, step: str | int, earlier: dict[str, Any] | list[Any]) -> "Cursor | None":
        """The cursor of the next member or item. None if nothing at or under it has a check."""
        kind = Object if isinstance(step, str) else Array
        shapes = [shape for shape in self._shapes() if isinstance(shape, kind)]
        if len(shapes) > 1:
            shapes = [shape for shape in shapes if self._fits(shape, earlier)] or shapes
        values = tuple(_below(shapes, step))
        unique = isinstance(earlier, list) and bool(shapes) and all(map(_unique, shapes))
        hook = self._hook and self._hook.child(step)
        if not (unique and earlier) and not hook and self._index.watched.isdisjoint(values):
            return None
        return Cursor(self._index, values, hook, tuple(earlier) if unique else ())

    def _shapes(self) -> Iterator[Shape]:
        return (shape for value in self._values for shape in value.shapes)

    def _fits(self, shape: Shape, earlier: dict[str, Any] | list[Any]) -> bool:
        # The first few items are enough to tell tuples apart, and keep a long array linear.
        parts = earlier.items() if isinstance(earlier, dict) else enumerate(earlier[:4])
        return all(
            any(not self._index.problem(value.slot, part) for value in at(shape, step))
            for step, part in parts
        )


def at(shape: Shape, step: str | int) -> list[Value]:
    """The values that a shape may have under a key or an index."""
    if isinstance(shape, Array) and isinstance(step, int):
        return shape.at(step)
    if isinstance(shape, Object) and isinstance(step, str):
        named = [member.value for member in shape.members if member.name == step]
        return named or [extra.value for extra in shape.extras if _may_be(extra.key, step)]
    return []


def with_decimals(value: Any, places: Sequence[Value], convert: Callable[[Decimal], Any]) -> Any:
    """Converts each fraction in a `Decimal`'s place. The others are made `plain`."""
    shapes = [shape for place in places for shape in place.shapes]
    if isinstance(value, list):
        return [with_decimals(it, _below(shapes, n), convert) for n, it in enumerate(value)]
    if isinstance(value, dict):
        shapes = [shape for shape in shapes if len(shapes) == 1 or _may_hold(shape, value)]
        return {key: with_decimals(it, _below(shapes, key), convert) for key, it in value.items()}
    texts = [shape for shape in shapes if isinstance(shape, String)]
    decimals = [shape for shape in texts if format_regexes(DECIMAL)[0] in shape.patterns]
    if not (decimals and isinstance(value, Decimal)):
        return plain(value)
    # Beside a `str`, a string may be taken for that. Only lost digits are worth the risk.
    is_alone = all(shape.choices or shape.patterns for shape in texts)
    return convert(value) if is_alone or isinstance(plain(value), Decimal) else plain(value)


def _below(shapes: Sequence[Shape], step: str | int) -> list[Value]:
    return list(dict.fromkeys(value for shape in shapes for value in at(shape, step)))


def _may_hold(shape: Shape, members: dict[str, Any]) -> bool:
    """Tells the classes of a union apart, by their keys and their tags."""
    for key, member in members.items():
        options = [inner for value in at(shape, key) for inner in value.shapes]
        if all(
            isinstance(it, String) and it.choices and member not in it.choices for it in options
        ):
            return False
    return True


def _may_be(key: String, name: str) -> bool:
    if key.choices is not None:
        return name in key.choices
    found = all(matches(it.portable, name) for it in key.patterns if it.exact)
    return found and not any(matches(it.portable, name) for it in key.banned)


def _unique(shape: Shape) -> bool:
    return any(check.keyword == "uniqueItems" for check in shape.deferred_checks)
