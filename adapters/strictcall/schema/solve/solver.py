"""Works out the value sets of some subschemas, with every negation subtracted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.schema.check.validators import Validators
from strictcall.schema.quotes.passages import Passages
from strictcall.schema.read.document import FALSE
from strictcall.schema.solve.expand import Expander, beyond
from strictcall.schema.solve.subtract import outside, without_constants
from strictcall.schema.solve.value_sets import (
    IMPOSSIBLE,
    Arrays,
    Check,
    Constants,
    Objects,
    Subschemas,
    Term,
    ValueSet,
    deferring,
    meet,
)

# How far below a value, and at how many members per schema, to look for proof that a negation
# holds. Without proof it is checked after.
_MAX_LOOKAHEAD = 8
_MAX_WORK = 20_000
_MAX_PIECES = 32


class Solver:
    def __init__(
        self,
        validators: Validators,
        passages: Passages | None,
        closed: bool,
        closes_empty: Callable[[Subschemas], bool],
    ) -> None:
        """`closes_empty` says where `"properties": {}` means no members, and not any."""
        self._closes_empty = closes_empty
        self._validators = validators
        self._closed = closed
        self._expander = Expander(passages)
        self._solved: dict[Subschemas, list[ValueSet]] = {IMPOSSIBLE: []}
        self._possible: dict[Subschemas, bool] = {}
        self._depth = 0
        self._work = 0

    def solve(self, slot: Subschemas) -> list[ValueSet]:
        if slot not in self._solved:
            value_sets: list[ValueSet] = []
            for value_set in self._expander.slot(slot):
                checkpoint()
                pieces = [self._close(value_set, empty_too=self._closes_empty(slot))]
                if value_set.unless and not isinstance(value_set, Constants):
                    pieces = self._settle(pieces[0])
                for piece in pieces:
                    value_sets += (
                        self._sifted(piece, slot) if isinstance(piece, Constants) else [piece]
                    )
            self._solved[slot] = (
                list(dict.fromkeys(value_sets)) if len(value_sets) > 1 else value_sets
            )
        return self._solved[slot]

    def holds(self, slot: Subschemas, value: Any) -> bool:
        checkpoint()
        return all(
            self._validators.of(node).is_valid(value) is not bool(negated_by)
            for node, negated_by in slot
        )

    def possible(self, slot: Subschemas) -> bool:
        """False only if no value fits."""
        if slot not in self._possible:
            if Term(FALSE) in slot:
                return False
            if self._depth >= _MAX_LOOKAHEAD:
                return True
            # The answer to a question that leads back here.
            self._possible[slot] = True
            self._depth += 1
            self._possible[slot] = any(map(self._inhabited, self.solve(slot)))
            self._depth -= 1
        return self._possible[slot]

    def _inhabited(self, value_set: ValueSet) -> bool:
        if isinstance(value_set, Objects):
            return all(self.possible(value_set.slot(name)) for name in value_set.required)
        if isinstance(value_set, Arrays):
            needed = range(min(value_set.least, len(value_set.prefix) + 1))
            return all(self.possible(value_set.slot(index)) for index in needed)
        return True

    def _close(self, value_set: ValueSet, empty_too: bool) -> ValueSet:
        if not self._closed or not isinstance(value_set, Objects):
            return value_set
        layers = value_set.layers
        lists = any(
            "properties" in layer.node.keywords
            and (layer.properties or layer.patterns or empty_too)
            for layer in layers
            if layer.node
        )
        if not lists or any(it.rest is not None for it in layers):
            return value_set
        if value_set.keys or value_set.least > len(value_set.names()):
            return value_set
        return replace(value_set, layers=(*layers, beyond(layers, IMPOSSIBLE, *value_set.required)))

    def _sifted(self, listed: Constants, slot: Subschemas) -> list[Constants]:
        if not (listed.unsifted or listed.unless or listed.deferred_checks):
            return [listed]
        values = tuple(it for it in listed.values if self.holds(slot, it.value))
        return [Constants(values=values)] if values else []

    def _settle(self, value_set: ValueSet) -> list[ValueSet]:
        pieces = [replace(value_set, unless=())]
        for node, blame in value_set.unless:
            assert blame
            checkpoint()
            for other in self._expander.node(node):
                if isinstance(other, Constants):
                    other = next(iter(self._sifted(other, (Term(node),))), Constants())
                elif type(other) is not type(value_set):
                    continue
                left = [rest for piece in pieces for rest in self._minus(piece, other, blame)]
                if len(left) > 1:
                    left = list(dict.fromkeys(left))
                pieces = (
                    left if len(left) <= _MAX_PIECES else [deferring(it, blame) for it in pieces]
                )
        return pieces

    def _minus(self, value_set: ValueSet, other: ValueSet, blame: Check) -> list[ValueSet]:
        if isinstance(value_set, Constants):
            return [value_set]
        if isinstance(other, Constants):
            return without_constants(value_set, other, blame)
        if self._apart(value_set, other):
            return [value_set]
        if self._work > _MAX_WORK or self._depth > 2 * _MAX_LOOKAHEAD:
            return [deferring(value_set, blame)]
        pieces = []
        for way in outside(value_set, other, blame, self.possible):
            checkpoint()
            self._work += 1 + (len(value_set.names()) if isinstance(value_set, Objects) else 0)
            if (piece := meet(value_set, way)) == value_set:
                return [value_set]
            if piece and self._inhabited(piece):
                pieces.append(piece)
        # A value is also outside `other` if it matches what `other` rules out.
        for node, _ in other.unless:
            for ruled_out in self._expander.node(node):
                if (piece := meet(value_set, ruled_out)) and self._inhabited(piece):
                    pieces += self._nested(piece)
        return pieces

    def _nested(self, piece: ValueSet) -> list[ValueSet]:
        if isinstance(piece, Constants):
            return [replace(piece, unsifted=True)]
        self._depth += 1
        pieces = self._settle(piece)
        self._depth -= 1
        return pieces

    def _apart(self, value_set: ValueSet, other: ValueSet) -> bool:
        common = meet(value_set, other)
        return common is None or not self._inhabited(common)
