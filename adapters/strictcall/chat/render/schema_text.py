"""Describes a schema to a model as a short list, which small models read better than JSON."""

import json
from collections.abc import Iterator
from typing import Any

from strictcall.schema.read.walk import part, without_unused

_NOT_SHOWN = "$defs $id $schema definitions description properties required title type".split()


def describe_fields(schema: dict[str, Any]) -> str:
    """One line per property, then one block per definition."""
    schema = without_unused(schema)
    lines = list(_fields(schema))
    values = part(schema, "additionalProperties")
    if values and not lines and schema.keys() <= {*_NOT_SHOWN, "additionalProperties"}:
        # A small model would take the schema's keywords for the keys.
        kind = _summary(values)
        lines = [
            f"a flat object with keys taken from the request, and {kind} values",
            *_fields(values),
        ]
    elif "properties" not in schema and (summary := _summary(schema)) != "object":
        lines.insert(0, summary)
    for name, definition in (part(schema, "definitions") | part(schema, "$defs")).items():
        lines += _entry(f"where {name} is", definition)
    return "\n".join(lines)


def _branches(schema: dict[str, Any], key: str) -> list[Any]:
    return schema[key] if isinstance(schema.get(key), list) else []


def _fields(schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    required = schema.get("required")
    for name, field in part(schema, "properties").items():
        optional = not isinstance(required, list) or name not in required
        yield from _entry(name, field, optional)
    for inner in (schema.get("items"), *_branches(schema, "anyOf"), *_branches(schema, "oneOf")):
        yield from _fields(inner)


def _entry(name: str, schema: Any, optional: bool = False) -> Iterator[str]:
    description = schema.get("description") if isinstance(schema, dict) else None
    kind = _summary(schema) + (", optional" if optional else "")
    yield f"{name} ({kind})" + (f": {description}" if description else "")
    yield from (f"  {line}" for line in _fields(schema))


def _summary(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any" if schema else "never"
    rest = {key: value for key, value in schema.items() if key not in _NOT_SHOWN}
    kind = schema.get("type", "object" if "properties" in schema else "any")
    kind = " or ".join(map(str, kind)) if isinstance(kind, list) else str(kind)
    if isinstance(rest.get("$ref"), str):
        kind = rest.pop("$ref").rpartition("/")[2]
    elif key := next((key for key in ("anyOf", "oneOf") if _branches(rest, key)), None):
        kind = " or ".join(map(_summary, rest.pop(key)))
    elif isinstance(rest.get("items"), dict):
        kind = f"array of {_summary(rest.pop('items'))}"
    if rest.get("additionalProperties") is False:
        del rest["additionalProperties"]
    notes = (f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in rest.items())
    return ", ".join([kind, *notes])
