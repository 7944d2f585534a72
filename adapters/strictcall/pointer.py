"""JSON Pointers (RFC 6901)."""

from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]
MISSING: Any = object()


def step(key: str | int) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def from_path(path: Path) -> str:
    return "".join(map(step, path))


def keys(pointer: str) -> list[str]:
    return [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]


def get(value: Any, pointer: str) -> Any:
    """The part of `value` at `pointer`, or `MISSING`."""
    for key in keys(pointer):
        if isinstance(value, list):
            value = value[int(key)] if key.isdecimal() and int(key) < len(value) else MISSING
        else:
            value = value.get(key, MISSING) if isinstance(value, dict) else MISSING
    return value


def put(value: Any, pointer: str, part: Any) -> Any:
    """Changes `value` and returns it. `MISSING` removes a key. A place that it lacks stays so."""
    if not pointer:
        return part
    parent, key = get(value, pointer.rpartition("/")[0]), keys(pointer)[-1]
    if isinstance(parent, dict) and part is MISSING:
        parent.pop(key, None)
    elif isinstance(parent, dict):
        parent[key] = part
    elif get(parent, step(key)) is not MISSING:
        parent[int(key)] = part
    return value


def leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """With their pointers, in the order in which they were written."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, pointer + step(key))
    else:
        yield pointer, value
