"""Writes values in the dialect's own syntax."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

from strictcall import exact_json
from strictcall.chat.dialect import Dialect, Notation, json_type
from strictcall.chat.reply.layout import literal_start
from strictcall.chat.reply.lenient import Node
from strictcall.decode.checks.conflicts.reconcile import Unfinished
from strictcall.pointer import Path
from strictcall.schema import Schema
from strictcall.schema.check.places import Place

Order = Literal["own", "declared", "sorted"]
# The model's order of keys is best, but a grammar may know only one of the others.
ORDERS: tuple[Order, ...] = ("own", "declared", "sorted")
# None marks the place from which on the model writes.
_Parts = Iterator[str | None]


class ValueWriter:
    def __init__(self, dialect: Dialect | None, schema: Schema, order: Order) -> None:
        """With no dialect, it writes the JSON of an answer."""
        self._dialect = dialect
        self._notation = dialect.notation if dialect else Notation()
        self._schema = schema
        self._order = order

    def whole(self, value: Any) -> str:
        return _joined(self._value(value, ()))

    def members(self, container: Node, path: Path, kept: int, value: Any) -> str:
        """What follows the first `kept` members. `value` has the others, by key or index."""
        return _joined(self._container(value, path, kept, container.kind, container.tagged))

    def _value(self, value: Any, path: Path, *, in_tag: bool = False) -> _Parts:
        tags = self._dialect.tags if self._dialect and in_tag else None
        begun = value.beginning if isinstance(value, Unfinished) else value
        if isinstance(begun, dict | list):
            members = begun if isinstance(begun, dict) else dict(enumerate(begun))
            kind = "object" if isinstance(begun, dict) else "array"
            whole = Unfinished(members) if begun is not value else members
            yield from self._container(whole, path, 0, kind, bool(tags and tags.item))
        elif isinstance(begun, str) and tags and not tags.quoted:
            yield from (begun, None) if begun is not value else (begun,)
        elif isinstance(value, Unfinished):
            if begun is not None:
                yield self._notation.write(begun)[: -len(self._notation.quote)]
            yield None
        else:
            yield (
                exact_json.dumps(value)
                if exact_json.is_number(value)
                else self._notation.write(value)
            )

    def _container(self, value: Any, path: Path, kept: int, kind: str, tagged: bool) -> _Parts:
        members = value.beginning if isinstance(value, Unfinished) else value
        opener, separator, closer = self._punctuation(path, kind, tagged, bool(members or kept))
        yield "" if kept else opener
        for index, step in enumerate(self._ordered(members, path) if kind == "object" else members):
            yield separator if kept or index else ""
            if tagged:
                yield from self._tag(members[step], (*path, step))
                continue
            if kind == "object":
                notation = self._notation
                yield (step if notation.raw else notation.write(step)) + notation.colon
            yield from self._value(members[step], (*path, step))
        yield None if isinstance(value, Unfinished) else closer

    def _punctuation(self, path: Path, kind: str, tagged: bool, full: bool) -> tuple[str, str, str]:
        if not tagged:
            brackets = "{}" if kind == "object" else "[]"
            return brackets[0], self._notation.comma, brackets[1]
        assert self._dialect and self._dialect.tags
        tags = self._dialect.tags
        if path:
            return "", tags.separator, ""
        close = literal_start(self._dialect.call_close)
        return (
            (tags.start, tags.separator, tags.end + close) if full else ("", "", tags.empty + close)
        )

    def _tag(self, value: Any, path: Path) -> _Parts:
        assert self._dialect and self._dialect.tags
        tags = self._dialect.tags
        key = path[-1] if isinstance(path[-1], str) else tags.item or ""
        begun = value.beginning if isinstance(value, Unfinished) else value
        if begun is None and begun is not value:
            kind = min(Place(self._schema, path).types)
        else:
            kind = json_type(exact_json.plain(begun))
        yield tags.opening(self._dialect.spell_key(key), kind)
        yield from self._value(value, path, in_tag=True)
        yield tags.closing(key)

    def _ordered(self, members: dict[str, Any], path: Path) -> list[str]:
        if self._order == "own":
            return list(members)
        if self._order == "sorted":
            return sorted(members, key=str.lower)
        if not (shapes := Place(self._schema, path).objects):
            return list(members)
        shape = max(shapes, key=lambda it: sum(member.name in members for member in it.members))
        declared = [member.name for member in shape.members if member.name in members]
        return list(dict.fromkeys([*declared, *members]))


def _joined(parts: _Parts) -> str:
    return "".join(part or "" for part in itertools.takewhile(lambda it: it is not None, parts))
