"""Finds what a `$ref` points to, inside the one document."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from strictcall.cancellation import checkpoint
from strictcall.pointer import keys, step

_BASE = "https://schema.invalid/root"
_DATA = ("const", "default", "enum", "examples")
# Unescaping a far longer one takes seconds.
_MAX_POINTER = 20_000
_DEFINITIONS = ("#/$defs/", "#/definitions/")

# For each dynamic anchor, the address of the outermost resource on the way here that has it.
Scope = frozenset[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class SchemaLocation:
    schema: Any
    path: str
    # The address that references inside it are relative to.
    base: str
    parent: "SchemaLocation | None" = None
    scope: Scope = frozenset()


class References:
    def __init__(self, schema: Any, old_draft: bool, has_dynamic: bool) -> None:
        self._old = old_draft
        self._has_dynamic = has_dynamic
        self._top = _locate(schema, "#", None)
        self.root = self._entered(self._top, frozenset())

    def place(self, schema: Any, path: str, parent: SchemaLocation) -> SchemaLocation:
        place = _locate(schema, path, parent)
        return place if place.base == parent.base else self._entered(place, parent.scope)

    def find(self, keyword: str, reference: str, place: SchemaLocation) -> SchemaLocation | None:
        # Up to draft 7, an id beside a reference is ignored as its other siblings are.
        base = place.parent.base if self._old and place.parent else place.base
        address, fragment = _absolute(base, reference)
        found = self._static(address, fragment, local=reference.startswith("#"))
        if found and keyword != "$ref" and _dynamic_anchor(found.schema) == fragment:
            outermost = dict(place.scope).get(fragment, address)
            found = self._static(outermost, fragment, local=False)
        return found and self._entered(found, place.scope)

    def find_nearby(self, reference: Any, place: SchemaLocation) -> SchemaLocation | None:
        """A schema that was pasted into another still looks for its definitions at its own top."""
        around = place if str(reference).startswith(_DEFINITIONS) else None
        while around and not (found := self._follow(around, reference[1:])):
            around = around.parent
        return self._entered(found, place.scope) if around and found else None

    def _static(self, address: str, fragment: str, local: bool) -> SchemaLocation | None:
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"{address}#{fragment}")
        start = self._top if address == self._top.base else self._named.get(address)
        found = start and self._follow(start, fragment)
        # Many schemas give their parts an id and still mean the document by "#".
        return found or (self._follow(self._top, fragment) if local else None)

    def _entered(self, place: SchemaLocation, scope: Scope) -> SchemaLocation:
        """With the dynamic anchors of its resource added to those on the way to it."""
        anchors = dict.fromkeys(self._dynamic.get(place.base, ()), place.base) | dict(scope)
        return replace(place, scope=frozenset(anchors.items()))

    def _follow(self, place: SchemaLocation, pointer: str) -> SchemaLocation | None:
        if len(pointer) > _MAX_POINTER:
            return None
        for key in keys(unquote(pointer)):
            holder = place.schema
            if isinstance(holder, dict) and key in holder:
                inner = holder[key]
            elif isinstance(holder, list) and key.isdecimal() and int(key) < len(holder):
                inner = holder[int(key)]
            else:
                return self._top if pointer == "/" else None
            place = _locate(inner, place.path + step(key), place)
        return place

    @cached_property
    def _named(self) -> dict[str, SchemaLocation]:
        named: dict[str, SchemaLocation] = {}
        for place in self._places():
            schema = place.schema
            address, _, anchor = _identifier(schema).partition("#")
            if address:
                named.setdefault(place.base, place)
            for name in (anchor, schema.get("$anchor"), schema.get("$dynamicAnchor")):
                if name and isinstance(name, str):
                    named.setdefault(f"{place.base}#{name}", place)
        return named

    @cached_property
    def _dynamic(self) -> dict[str, list[str]]:
        """The dynamic anchors of each resource."""
        anchors: dict[str, list[str]] = {}
        for place in self._places() if self._has_dynamic else ():
            if (name := _dynamic_anchor(place.schema)) is not None:
                anchors.setdefault(place.base, []).append(name)
        return anchors

    def _places(self) -> Iterator[SchemaLocation]:
        places = [self._top]
        for place in places:
            checkpoint()
            schema = place.schema
            if isinstance(schema, dict):
                yield place
            places += (
                _locate(inner, place.path + step(key), place)
                for key, inner in (
                    schema.items() if isinstance(schema, dict) else enumerate(schema)
                )
                if isinstance(inner, dict | list) and key not in _DATA
            )


def _locate(schema: Any, path: str, parent: SchemaLocation | None) -> SchemaLocation:
    name, base = _identifier(schema), parent.base if parent else _BASE
    if name and not name.startswith("#"):
        base = _absolute(base, name)[0]
    return SchemaLocation(schema, path, base, parent, parent.scope if parent else frozenset())


def _dynamic_anchor(schema: Any) -> str | None:
    """Draft 2019-09 has one such anchor, with no name."""
    if not isinstance(schema, dict):
        return None
    name = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
    return name if isinstance(name, str) else None


def _identifier(schema: Any) -> str:
    name = schema.get("$id", schema.get("id")) if isinstance(schema, dict) else None
    return name if isinstance(name, str) else ""


def _absolute(base: str, reference: str) -> tuple[str, str]:
    if reference.startswith("#"):
        return base, reference[1:]
    try:
        address, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return reference, ""
    return address, fragment
