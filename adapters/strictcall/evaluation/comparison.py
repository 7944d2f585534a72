"""Whether two answers are the same, as a whole and field by field. Both are JSON data."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from strictcall import exact_json, pointer

Normalize = Callable[[str], Hashable]


def plain_spacing(text: str) -> str:
    """Composes accents, and makes each run of white space one space. Case is kept."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def key_of(data: Any, normalize: Normalize) -> Hashable:
    """Equal for the same answers: 1 is 1.0, but not True or "1", and a null is a missing key."""
    if isinstance(data, dict):
        given = ((key, key_of(it, normalize)) for key, it in data.items() if it is not None)
        return "object", frozenset(given)
    if isinstance(data, list):
        return "list", tuple(key_of(it, normalize) for it in data)
    if isinstance(data, str):
        return "text", normalize(data)
    if exact_json.is_number(data):
        return "number", exact_json.exact(data)
    return "constant", data


def values_by_field(data: Any) -> dict[str, list[Any]]:
    """What stands at each JSON Pointer, in which `*` is any item. A null gives no value."""
    found: dict[str, list[Any]] = defaultdict(list)

    def visit(value: Any, path: str) -> None:
        if isinstance(value, dict):
            for key, part in value.items():
                visit(part, path + pointer.step(key))
            return
        found[path].extend([] if value is None else [value])
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict):
                visit(item, path + "/*")

    visit(data, "")
    return dict(found)
