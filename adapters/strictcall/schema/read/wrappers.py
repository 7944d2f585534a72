"""Tells a JSON Schema from the dicts that hold one: tools, functions and response formats.

JSON Schema ignores keys that it does not know, so to a validator any such dict allows anything.
"""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from strictcall.errors import SchemaError
from strictcall.schema.read.keywords import KNOWN, TYPES

# The keys under which clients put a schema, or another wrapper.
_HOLDERS = tuple(
    "function parameters input_schema inputSchema schema json_schema jsonSchema args_schema json "
    "fn_schema params_json_schema parameters_json_schema parametersJsonSchema toolSpec".split()
)
# Beside a name, these describe a tool's result instead.
_OF_A_RESPONSE = ("response_format", "response_schema", "responseSchema", "response_json_schema")
# These hold a schema only beside a wrapper's own `type`, or alone.
_PLAIN_WORDS = ("value", "format")
_WRAPPER_TYPES = ("function", "custom", "tool", "json_schema", "json_object", "json")
_ANNOTATIONS = frozenset(
    "$anchor $comment $defs $dynamicAnchor $id $recursiveAnchor $schema $vocabulary "
    "contentEncoding contentMediaType contentSchema default definitions deprecated description "
    "example examples id readOnly title writeOnly".split()
)
# What a tool may say of itself in OpenAI's, Anthropic's, Google's and MCP's forms.
_ABOUT_A_TOOL = frozenset(
    "_meta allowed_callers annotations cache_control description examples execution icons "
    "input_examples meta metadata name output_schema outputSchema response returns tags".split()
)
_MAX_WRAPPERS = 8


class Unwrapped(NamedTuple):
    name: Any
    description: Any
    # A dict or a Python type. None if it is a tool that gives none.
    schema: Any


def unwrap(source: Mapping[str, Any]) -> Unwrapped:
    """The schema in `source`, which may be `source` itself. An unknown form is an error."""
    name = description = None
    inner: Any = source
    for _ in range(_MAX_WRAPPERS):
        if not isinstance(inner, Mapping):
            return Unwrapped(name, description, inner)
        own_name = (
            inner.get("name") if name is None and isinstance(inner.get("name"), str) else None
        )
        key = _holder(inner)
        if key is None and _is_schema(inner, named=bool(own_name)):
            _refuse_stray_keys(inner)
            return Unwrapped(name or own_name, description, inner)
        name, description = own_name or name, inner.get("description") or description
        if key is None:
            return Unwrapped(name, description, _implied(inner))
        inner = inner[key]
    raise SchemaError(f"The schema is inside more than {_MAX_WRAPPERS} wrappers.")


def bare_schema(source: Mapping[str, Any]) -> Any:
    """The schema of an output, with its wrapper's name and description as its own."""
    name, description, schema = unwrap(source)
    if schema is None:
        raise _no_schema(source)
    if not isinstance(schema, Mapping) or schema is source:
        return schema
    about = {"description": description} if description else {}
    return {**about, **schema, **({"title": name} if name else {})}


def stray_keys(schema: Mapping[str, Any]) -> list[str]:
    """The unknown keys that seem to hold what a schema says, if its keywords say nothing."""
    if _constrains(schema):
        return []
    known = KNOWN | _ANNOTATIONS
    unknown = [key for key in schema if key not in known and not str(key).startswith("x-")]
    if "type" in schema or not {"$defs", "definitions"}.isdisjoint(schema):
        return [key for key in unknown if _has_schema(schema[key])]
    return unknown


def _holder(source: Mapping[str, Any]) -> str | None:
    if _constrains(source):
        return None
    plain = _PLAIN_WORDS if _has_wrapper_type(source) or len(source) == 1 else ()
    results = () if "name" in source else _OF_A_RESPONSE
    keys = [key for key in (*_HOLDERS, *plain, *results) if source.get(key) not in (None, {})]
    # Beside "type": "object", such a key is as likely a misplaced property.
    if not keys or (source.get("type") == "object" and "name" not in source):
        return None
    if others := [key for key in keys[1:] if source[key] != source[keys[0]]]:
        raise SchemaError(f"There are two schemas, under {keys[0]!r} and {others[0]!r}. Give one.")
    if isinstance(source[keys[0]], str | list | int | float):
        raise SchemaError(
            f"{keys[0]!r} must hold a JSON Schema object, not {source[keys[0]]!r:.60}."
        )
    return keys[0]


def _constrains(source: Mapping[str, Any]) -> bool:
    """Whether it has keywords of its own, beyond saying that a value is an object."""
    if _has_wrapper_type(source):
        return False
    keywords = KNOWN.intersection(source)
    if source.get("type") == "object":
        keywords -= {"type"}
    if isinstance(source.get("format"), Mapping):
        keywords -= {"format"}
    # People misplace these two beside a tool's parameters.
    wraps = "name" in source and any(key in source for key in _HOLDERS)
    return bool(keywords - {"required", "additionalProperties"} if wraps else keywords)


def _is_schema(source: Mapping[str, Any], named: bool) -> bool:
    return not _has_wrapper_type(source) and not (named and KNOWN.isdisjoint(source))


def _has_wrapper_type(source: Mapping[str, Any]) -> bool:
    kind = source.get("type")
    foreign = isinstance(kind, str) and kind not in TYPES
    return foreign and (kind in _WRAPPER_TYPES or "name" in source)


def _implied(wrapper: Mapping[str, Any]) -> dict[str, Any] | None:
    """What a wrapper means that has nothing under a key that we know."""
    for key, value in wrapper.items():
        if key in _ABOUT_A_TOOL or key in _OF_A_RESPONSE or not value:
            continue
        if not isinstance(value, str | int | float) or _suggestion(key, _HOLDERS):
            raise SchemaError(
                f"No schema is read from the key {key!r:.80}.{_suggestion(key, _HOLDERS)} "
                "Put it under 'parameters', 'input_schema' or 'schema'."
            )
    if wrapper.get("type") == "json_object":
        return {"type": "object"}
    return {} if any(wrapper.get(key) == {} for key in _HOLDERS) else None


def _refuse_stray_keys(schema: Mapping[str, Any]) -> None:
    if stray := stray_keys(schema):
        key = next((key for key in stray if _has_schema(schema[key])), stray[0])
        raise SchemaError(
            f"{key!r:.80} is not a keyword of JSON Schema, so it would constrain nothing."
            f"{_suggestion(key, (*sorted(KNOWN), *_HOLDERS))} Fields go under 'properties'."
        )


def _has_schema(value: Any, depth: int = 3) -> bool:
    if not isinstance(value, Mapping | list):
        return isinstance(value, type)
    if isinstance(value, Mapping) and not KNOWN.isdisjoint(value):
        return True
    inner = value.values() if isinstance(value, Mapping) else value
    return depth > 0 and any(_has_schema(it, depth - 1) for it in inner)


def _suggestion(key: Any, known: tuple[str, ...]) -> str:
    close = difflib.get_close_matches(str(key)[:80], known, n=1, cutoff=0.75)
    return f" Did you mean {close[0]!r}?" if close and close[0] != key else ""


def _no_schema(source: Mapping[str, Any]) -> SchemaError:
    keys = ", ".join(f"{key!r:.40}" for key in list(source)[:8])
    return SchemaError(f"The dict with the keys {keys} is no JSON Schema, and holds none.")
