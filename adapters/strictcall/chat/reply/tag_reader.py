"""Reads arguments that are written one by one, and writes them as a JSON object."""

import json

from strictcall.chat.dialect import Dialect, Notation, Tags, json_type
from strictcall.chat.reply.scanner import (
    Reading,
    Scanner,
    Sink,
    escaped,
    read_literal,
    read_quoted,
    read_raw,
    read_value,
)
from strictcall.errors import GenerationError
from strictcall.schema import Schema
from strictcall.schema.shapes import Object, String
from strictcall.schema.solve.prune import reachable

Path = tuple[str | int, ...]

_TYPES = frozenset(("string", "integer", "number", "boolean", "null", "array", "object"))
_EMPTY = {"string": '""', "array": "[]", "object": "{}", "null": "null"}
_MAX_DEPTH = 100


def awkward_choices(dialect: Dialect, schema: Schema) -> tuple[str, ...]:
    """The members of enums that would be taken for markup if they were not known."""
    tags = dialect.tags
    if not tags or dialect.keywords:
        return ()
    marks = [dialect.notation.quote if tags.quoted else tags.value_end, *(tags.wrapper or ())[:1]]
    marks += [tags.open.partition("{key}")[0]] if tags.item else []
    shapes = (shape for value in reachable(schema.root) for shape in value.shapes)
    choices = (it for shape in shapes if isinstance(shape, String) for it in shape.choices or ())
    return tuple(
        choice
        for choice in choices
        if any((choice + mark).find(mark) < len(choice) for mark in marks)
    )


class TagReader:
    """Unquoted text does not show its type, so the schema decides it."""

    def __init__(
        self, scanner: Scanner, tags: Tags, notation: Notation, schema: Schema, sink: Sink
    ) -> None:
        self._scanner = scanner
        self._tags = tags
        self._notation = notation
        self._schema = schema
        self._sink = sink
        # The types that each spelling of the opening tag stands for.
        self._openings: dict[tuple[str, str], set[str]] = {}
        for kind in _TYPES:
            before, _, after = tags.opening("{key}", kind).partition("{key}")
            self._openings.setdefault((before, after), set()).add(kind)
        self._keywords = tags.quoted and not notation.raw
        self._followers = ""
        self._sequels: tuple[str, ...] = ()
        objects = (shape for shape in schema.root.shapes if isinstance(shape, Object))
        self._declared = {member.name for shape in objects for member in shape.members}

    def read(self, closer: str) -> Reading[None]:
        """Reads up to `closer`, which follows the arguments."""
        scanner, tags = self._scanner, self._tags
        # Only Python's strings may come unescaped.
        self._followers = tags.followers(closer) if self._notation.quote == "'" else ""
        self._sequels = tags.sequels(closer)
        self._sink("{")
        ends = (tags.end + closer, tags.empty + closer)
        if not (yield from scanner.peek(ends)):
            yield from scanner.accept(tags.start)
        if not (yield from scanner.peek(ends)):
            yield from self._members((), ends, None)
        scanner.skip(len((yield from scanner.peek(ends)) or "") - len(closer))
        self._sink("}")

    def _members(
        self, path: Path, ends: tuple[str, ...], first: tuple[str, set[str]] | None
    ) -> Reading[None]:
        while True:
            key, kinds = first or (yield from self._opening(path))
            self._sink(f'"{escaped(key)}": ')
            yield from self._value((*path, key), kinds)
            if (yield from self._scanner.peek(ends)):
                return
            yield from self._scanner.expect(self._tags.separator)
            self._sink(", ")
            first = None

    def _opening(self, path: Path) -> Reading[tuple[str, set[str]]]:
        before = yield from self._scanner.expect(*(before for before, _ in self._openings))
        afters = tuple(sorted(after for start, after in self._openings if start == before))
        parts: list[str] = []
        if self._keywords and (yield from self._scanner.next_char()) == '"':
            yield from read_quoted(self._scanner, parts.append)
            after = yield from self._scanner.expect(*afters)
            return json.loads("".join(parts)), self._openings[before, after]
        while True:
            after = yield from self._scanner.until(afters, parts.append)
            key = "".join(parts)
            parts.append(self._scanner.skip(len(after)))
            # If the schema has no such key, what ended it was a part of the key.
            if key == self._tags.item or self._schema.types_at((*path, key)):
                return key, self._openings[before, after]

    def _value(self, path: Path, kinds: set[str]) -> Reading[None]:
        scanner, tags, sink = self._scanner, self._tags, self._sink
        types = self._schema.types_at(path) & (kinds | {"number"} if "integer" in kinds else kinds)
        end, _, after_key = tags.close.partition("{key}")
        if len(path) == 1 and path[0] in self._declared:
            end, after_key = tags.closing(str(path[0])), ""
        if self._keywords and (yield from scanner.next_char()) in "\"'":
            yield from read_quoted(scanner, sink, self._followers)
            yield from scanner.expect(end)
        elif not tags.quoted and (literal := (yield from read_literal(scanner, end))):
            sink(f'"{escaped(literal)}"')
            scanner.skip(len(end))
        elif tags.item and (yield from scanner.accept(end)):
            sink(next((text for kind, text in _EMPTY.items() if kind in types), "null"))
        elif tags.item and (yield from scanner.peek(before for before, _ in self._openings)):
            yield from self._container(path, types)
            yield from scanner.expect(end)
        elif tags.quoted or "string" not in types:
            yield from read_value(scanner, self._notation, sink)
            yield from scanner.expect(end)
        elif tags.wrapper and (yield from scanner.accept(tags.wrapper[0])):
            yield from read_raw(scanner, tags.wrapper[1] + end, sink)
        elif types == {"string"}:
            sink('"')
            yield from self._unquoted(end, lambda text: sink(escaped(text)))
            sink('"')
        else:
            parts: list[str] = []
            yield from self._unquoted(end, parts.append)
            sink(self._typed("".join(parts), types))
        if after_key:
            yield from scanner.until((after_key,), lambda _: None)
            scanner.skip(len(after_key))

    def _unquoted(self, end: str, sink: Sink) -> Reading[None]:
        """In a string that opens the tag itself, `end` counts only where the call goes on."""
        scanner, nested = self._scanner, self._tags.nested_open
        stops = (end, nested) if nested and all(self._sequels) else (end,)
        if (yield from scanner.until(stops, sink)) != end:
            yield from scanner.until(tuple(end + it for it in self._sequels), sink)
        scanner.skip(len(end))

    def _container(self, path: Path, types: frozenset[str]) -> Reading[None]:
        if len(path) > _MAX_DEPTH:
            raise GenerationError(f"The arguments are nested more than {_MAX_DEPTH} deep.")
        key, kinds = yield from self._opening(path)
        if key != self._tags.item or "array" not in types:
            self._sink("{")
            yield from self._members(path, (self._tags.value_end,), (key, kinds))
            self._sink("}")
            return
        self._sink("[")
        index = 0
        while True:
            yield from self._value((*path, index), kinds)
            if (yield from self._scanner.peek([self._tags.value_end])):
                break
            yield from self._scanner.expect(self._tags.separator)
            _, kinds = yield from self._opening(path)
            self._sink(", ")
            index += 1
        self._sink("]")

    def _typed(self, text: str, types: frozenset[str]) -> str:
        """`text` as a value of one of the other `types` if it is one, and else as a string."""
        scanner, parts = Scanner(text + " "), list[str]()
        try:
            next(read_value(scanner, self._notation, parts.append), None)
            value = json.loads("".join(parts))
            json.dumps(value, allow_nan=False)
        except (GenerationError, ValueError, RecursionError):
            return f'"{escaped(text)}"'
        kind = json_type(value)
        fits = kind in types or (kind == "integer" and "number" in types)
        whole = scanner.rest == " " and text == text.lstrip()
        return "".join(parts) if whole and fits and kind != "string" else f'"{escaped(text)}"'
