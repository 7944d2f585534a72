"""Walks a schema as it was given. Its unused parts are never checked, so anything may be there."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from strictcall import pointer

DEFINITIONS = ("$defs", "definitions")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Every dict in it, in the order of its text."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            yield node
            pending += reversed(node.values())


def part(schema: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The dict under a key such as "properties". It is empty if something else stands there."""
    return schema[key] if isinstance(schema.get(key), dict) else {}


def target(root: Any, reference: Any) -> dict[str, Any] | None:
    """The subschema that a reference such as "#/$defs/Item" leads to."""
    is_local = isinstance(reference, str) and reference.startswith("#/")
    found = pointer.get(root, unquote(reference)) if is_local else None
    return found if isinstance(found, dict) else None


def top(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Pydantic keeps a recursive type's title, description and fields with its definition."""
    return {**(target(schema, schema.get("$ref")) or {}), **schema}


def without_unused(schema: dict[str, Any]) -> dict[str, Any]:
    """Without the definitions that nothing else in the schema leads to."""
    unused = {(key, name): it for key in DEFINITIONS for name, it in part(schema, key).items()}
    waiting = [{key: value for key, value in schema.items() if key not in DEFINITIONS}]
    while waiting and unused:
        found = (node.get(key) for node in nodes(waiting.pop()) for key in _REFERENCES)
        for reference in (it for it in found if isinstance(it, str)):
            if reference != "#" and not reference.startswith("#/"):
                return schema  # An anchor or an id could be anywhere.
            place: Any = tuple(pointer.keys(unquote(reference))[:2])
            if place in unused:
                waiting.append(unused.pop(place))
    if not unused:
        return schema
    used = {
        key: {name: it for name, it in part(schema, key).items() if (key, name) not in unused}
        for key in DEFINITIONS
    }
    return {key: used.get(key, it) for key, it in schema.items() if used.get(key, True)}
