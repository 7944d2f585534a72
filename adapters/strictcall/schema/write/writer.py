"""Writes shapes as rules. `Writer` writes JSON, and its subclasses write other notations."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import assert_never

from strictcall.cancellation import checkpoint
from strictcall.grammar.rules import (
    EMPTY,
    MAX_SHUFFLED,
    Concat,
    Either,
    Part,
    Ref,
    Repeat,
    Rule,
    Shuffle,
    Text,
    concat,
    one_of,
)
from strictcall.schema.shapes import Array, Constant, Member, Number, Object, Shape, String, Value
from strictcall.schema.write import strings


class Writer:
    def __init__(self, comma: Rule | str = ", ", colon: Rule | str = ": ") -> None:
        self.comma = _rule(comma)
        self.colon = _rule(colon)
        self._refs: dict[Hashable, Ref] = {}
        self._waiting: list[tuple[Ref, Callable[[], Rule]]] = []
        self._building = False
        self._members: dict[Hashable, Rule] = {}

    # What subclasses override.

    def root(self, value: Value, any_order: bool) -> Rule:
        return one_of(
            self.object(shape, any_order) if isinstance(shape, Object) else self.shape(shape)
            for shape in value.shapes
        )

    def shape(self, shape: Shape) -> Rule:
        match shape:
            case Constant():
                return self.constant(shape.value)
            case Number():
                return self.number(shape)
            case String():
                return self.string(shape)
            case Array():
                return self.array(shape)
            case Object():
                return self.object(shape)
        assert_never(shape)

    def constant(self, value: bool | None) -> Rule:
        return Text(json.dumps(value))

    def number(self, shape: Number) -> Rule:
        return shape.rule

    def string(self, shape: String) -> Rule:
        return self.quoted(shape)

    def array(self, shape: Array) -> Rule:
        return concat("[", self.items(shape, self.comma), "]")

    def object(self, shape: Object, any_order: bool = False) -> Rule:
        return concat("{", self.members(shape, self.comma, any_order), "}")

    def member(self, key: String, value: Value) -> Rule:
        return concat(self.key(key), self.colon, self.value(value))

    def key(self, key: String) -> Rule:
        return self.string(key)

    # What they call.

    def value(self, value: Value) -> Rule:
        return self.later(value, lambda: one_of(map(self.shape, value.shapes)))

    def later(self, key: Hashable, build: Callable[[], Rule]) -> Rule:
        """The one rule for `key`. Building it may ask for it again, to any depth."""
        if key not in self._refs:
            checkpoint()
            self._refs[key] = Ref()
            self._waiting.append((self._refs[key], build))
        if not self._building:
            self._building = True
            while self._waiting:
                checkpoint()
                ref, build = self._waiting.pop()
                ref.rule = build()
            self._building = False
        return self._refs[key]

    def quoted(self, shape: String, quote: str = '"') -> Rule:
        return strings.quoted(shape, quote)

    def raw(self, shape: String, closer: str, without: tuple[str, ...] = ()) -> Rule:
        """Unescaped text that holds neither `closer` nor any of `without`, and then `closer`."""
        return strings.raw(shape, closer, without)

    def items(
        self, shape: Array, separator: Rule | str, item: Callable[[Value], Rule] | None = None
    ) -> Rule:
        item, size = item or self.value, len(shape.prefix)
        if shape.rest is None:
            rule: Rule = EMPTY
        elif shape.witness:
            other = item(shape.rest)
            before, after = Repeat(concat(other, separator)), Repeat(concat(separator, other))
            return concat(before, item(shape.witness), after)
        else:
            most = None if shape.most is None else shape.most - size
            rule = _several(item(shape.rest), separator, shape.least - size, most, size > 0)
        for index in reversed(range(size)):
            rule = concat(separator if index else "", item(shape.prefix[index]), rule)
            rule = rule if index < shape.least else Repeat(rule, 0, 1)
        return rule

    def members(
        self,
        shape: Object,
        separator: Rule | str,
        any_order: bool = False,
        member: Callable[[String, Value], Rule] | None = None,
        sort: bool = False,
    ) -> Rule:
        """In declared or sorted order. With `any_order`, optional ones may come anywhere."""
        member, separator = member or self.member, _rule(separator)
        listed = sorted(shape.members, key=lambda it: it.name.lower()) if sort else shape.members
        parts = [Part(self._member(member, it), it.required) for it in listed]
        extra = one_of(member(*it) for it in shape.extras) if shape.extras else None
        if shape.least or shape.most is not None or shape.needs_extra:
            return _counted(shape, parts, extra, separator)
        chains: dict[Hashable, list[Part]] = defaultdict(list)
        for it, part in zip(listed, parts, strict=True):
            loose = any_order and not it.required
            chains[it.name if loose else 0 if sort else it.source].append(part)
        in_order = _in_order(parts, extra, separator, shape.mixed)
        if len(chains) > 1 and len(parts) <= MAX_SHUFFLED:
            return Shuffle(tuple(map(tuple, chains.values())), extra, separator, in_order)
        return in_order

    def _member(self, write: Callable[[String, Value], Rule], member: Member) -> Rule:
        # The branches of a schema have most members in common.
        key = (write, member.name, member.value)
        if key not in self._members:
            self._members[key] = write(String((member.name,)), member.value)
        return self._members[key]


def _in_order(parts: list[Part], extra: Rule | None, separator: Rule, mixed: bool) -> Rule:
    plain = separator
    if extra and mixed:
        separator = Concat((separator, before := Repeat(Concat((extra, separator)))))
    # The members so far, if there is at least one. Until one is required, any may be the first.
    some: list[Rule] = []
    optional = True
    for part, required in parts:
        led = Concat((separator, part))
        if not some:
            some = [part]
        elif not optional:
            some.append(led if required else Repeat(led, 0, 1))
        else:
            some = [Either((Concat((*some, led if required else Repeat(led, 0, 1))), part))]
        optional = optional and not required
    options: list[Rule] = []
    if some:
        start = [before] if extra and mixed else []
        options.append(Concat((*start, *some, *([Repeat(concat(plain, extra))] if extra else []))))
    if optional:
        options.append(_several(extra, plain, 0, None, False) if extra else EMPTY)
    return one_of(options)


def _counted(shape: Object, parts: list[Part], extra: Rule | None, separator: Rule) -> Rule:
    # Counts from `top` up are alike.
    top = min(len(parts), max(1, shape.least) if shape.most is None else shape.most + 1)
    # What may follow, for each count of members so far. None is a dead end.
    rest: list[Rule | None] = []
    for count in range(top + 1):
        least = max(shape.least - count, int(shape.needs_extra))
        most = 0 if extra is None else None if shape.most is None else shape.most - count
        if (most is not None and least > most) or (shape.most is not None and count > shape.most):
            rest.append(None)
        else:
            rest.append(_several(extra, separator, least, most, count > 0) if extra else EMPTY)
    for part, required in reversed(parts):
        after, rest = rest, []
        for count in range(top + 1):
            then = after[min(count + 1, top)]
            taken = then and concat(separator if count else "", part, then)
            if required or not taken or not (skipped := after[count]):
                rest.append(taken if required or taken else after[count])
            elif skipped is then and count:
                rest.append(concat(Repeat(concat(separator, part), 0, 1), then))
            else:
                rest.append(Either((taken, skipped)))
    return rest[0] or Either(())


def _several(rule: Rule, separator: Rule | str, least: int, most: int | None, led: bool) -> Rule:
    """`led`: something stands before the first one, which so needs a separator too."""
    least, more = max(least, 0), concat(separator, rule)
    if led or most == 0:
        return Repeat(more, least, most)
    some = concat(rule, Repeat(more, max(least - 1, 0), most and most - 1))
    return some if least else Repeat(some, 0, 1)


def _rule(rule: Rule | str) -> Rule:
    return Text(rule) if isinstance(rule, str) else rule
