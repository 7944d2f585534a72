"""Describes a schema's quotes to a model, and finds them in a valid value."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from strictcall.pointer import leaves, step
from strictcall.schema.check.cursor import at
from strictcall.schema.quotes.passages import Passages
from strictcall.schema.quotes.quote import FORMAT, Citation, Finder
from strictcall.schema.shapes import Shape, String, Value

_NOTE = "Copied word for word from the text."
_WITHIN_A_FIELD = ("additionalProperties", "allOf", "anyOf", "items", "oneOf", "prefixItems")
_STRING_OR_KEY = re.compile(r'"(?:[^"\\]|\\.)*+"(?P<key>\s*:)?')


def in_words(text: str) -> dict[str, Any]:
    """The schema with a note on each field of quotes. Shown the format, a model writes "quote"."""
    noted: dict[int, dict[str, Any]] = {}

    def lift(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("format") == FORMAT:
            del node["format"]
            noted[id(node)] = node
        for inner in map(node.get, _WITHIN_A_FIELD):
            for part in inner if isinstance(inner, list) else [inner]:
                if noted.pop(id(part), None) is not None:
                    noted[id(node)] = node
        return node

    schema: dict[str, Any] = json.loads(text, object_hook=lift)
    for node in noted.values():
        node["description"] = f"{node.get('description') or ''} {_NOTE}".lstrip()
    return schema


def citations(root: Value, value: Any, find: Finder) -> Iterator[Citation]:
    """In the order in which they were written."""
    waiting: list[tuple[str, Any, set[Value]]] = [("", value, {root})]
    while waiting:
        path, part, values = waiting.pop()
        shapes = [shape for it in values for shape in it.shapes]
        if isinstance(part, str) and any(map(_is_quote, shapes)) and (quote := find(part)):
            yield Citation(path, quote)
        elif isinstance(part, dict | list):
            inner = part.items() if isinstance(part, dict) else enumerate(part)
            waiting += (
                (path + step(key), member, {it for shape in shapes for it in at(shape, key)})
                for key, member in reversed(list(inner))
            )


def as_in_sources(text: str, cited: Iterable[Citation]) -> str:
    """JSON text whose quotes have the white space of their sources. All else stays as written."""
    quotes = {citation.path: citation.quote for citation in cited}
    if not quotes:
        return text
    strings = (leaf for leaf in leaves(json.loads(text)) if isinstance(leaf[1], str))

    def restored(literal: re.Match[str]) -> str:
        if literal["key"]:
            return literal[0]
        path, written = next(strings)
        quote = quotes.get(path, written)
        return literal[0] if quote == written else json.dumps(quote, ensure_ascii=False)

    return _STRING_OR_KEY.sub(restored, text)


def _is_quote(shape: Shape) -> bool:
    if not isinstance(shape, String):
        return False
    deferred = any(check.keyword == FORMAT for check in shape.deferred_checks)
    return deferred or any(isinstance(pattern, Passages) for pattern in shape.patterns)
