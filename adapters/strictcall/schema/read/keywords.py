"""The keywords that constrain a value, and what each of them takes."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from strictcall.exact_json import exact, is_number

MAX_DEPTH = 64
# On either side of the point, for a number in a schema. Every float has fewer.
MAX_PLACES = 400
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

ONE_SCHEMA = frozenset(
    "additionalProperties contains else if items not propertyNames then "
    "unevaluatedItems unevaluatedProperties".split()
)
SCHEMA_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAP = frozenset({"dependentSchemas", "patternProperties", "properties"})
# Their schemas apply to the value itself, not to a part of it.
IN_PLACE = frozenset("$ref allOf anyOf dependentSchemas else if not oneOf then".split())
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def _number(value: Any) -> bool:
    if not is_number(value) or not (number := exact(value)).is_finite():
        return False
    return max(number.adjusted(), -int(number.as_tuple().exponent)) < MAX_PLACES


def _count(value: Any) -> bool:
    return _number(value) and value >= 0 and value == int(value)


def _finite(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | dict):
        inner = value.values() if isinstance(value, dict) else value
        return depth < MAX_DEPTH and all(_finite(it, depth + 1) for it in inner)
    return not isinstance(value, float | Decimal) or _number(value)


def _names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _types(value: Any) -> bool:
    return _names(value) and all(name in TYPES for name in value)


def _name_lists(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_names, value.values()))


COUNTS = frozenset(
    end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
)
# For each plain keyword: a test of its value, and the words for what passes.
PLAIN: dict[str, tuple[Callable[[Any], bool], str]] = {
    "type": (_types, f"one or more of {', '.join(TYPES)}"),
    "enum": (lambda value: isinstance(value, list) and _finite(value), "a list of JSON values"),
    "const": (_finite, "a JSON value"),
    "pattern": (lambda value: isinstance(value, str), "a string"),
    "format": (lambda value: isinstance(value, str), "a string"),
    "uniqueItems": (lambda value: isinstance(value, bool), "true or false"),
    "required": (_names, "a list of names"),
    "dependentRequired": (_name_lists, "an object of lists of names"),
    "multipleOf": (lambda value: _number(value) and value > 0, "a number above 0"),
    **dict.fromkeys(COUNTS, (_count, "a whole number, 0 or more")),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        (_number, f"a number of up to {MAX_PLACES} digits"),
    ),
}
_OLD = {"additionalItems", "dependencies", "nullable"}
KNOWN = frozenset({*PLAIN, *ONE_SCHEMA, *SCHEMA_LIST, *SCHEMA_MAP, *REFERENCES, *_OLD})


def modernise(schema: dict[str, Any]) -> dict[str, Any]:
    """The constraining keywords of one schema of any draft, as draft 2020-12 words them."""
    found = {
        key: value
        for key, value in schema.items()
        if key in KNOWN and (value is not None or key == "const")
    }
    if isinstance(found.get("type"), str):
        found["type"] = [found["type"]]
    # PHP writes an empty object as an empty list.
    found |= {key: {} for key in SCHEMA_MAP if found.get(key) == []}
    # Draft 3 marks a property as required in place. Its parent reads that.
    if isinstance(found.get("required"), bool):
        del found["required"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(found.get(exclusive), bool) and found.pop(exclusive) and bound in found:
            found[exclusive] = found.pop(bound)
    rest = found.pop("additionalItems", None)
    if isinstance(found.get("items"), list):
        if prefix := found.pop("items"):
            found["prefixItems"] = prefix
        if rest is not None:
            found["items"] = rest
    if isinstance(found.get("dependencies"), dict):
        for name, need in found.pop("dependencies").items():
            key = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
            if isinstance(found.setdefault(key, {}), dict):
                found[key] = {**found[key], name: need}
    if isinstance(properties := found.get("properties"), dict):
        marked = [
            name
            for name, it in properties.items()
            if isinstance(it, dict) and it.get("required") is True
        ]
        _require(found, marked)
    # OpenAPI and Pydantic need a union's tag, even where its branches give it a default.
    tagged = schema.get("discriminator") if "oneOf" in found else None
    if isinstance(tagged, dict) and isinstance(tag := tagged.get("propertyName"), str):
        _require(found, [tag])
    return found


def _require(found: dict[str, Any], names: list[str]) -> None:
    if names and isinstance(found.setdefault("required", []), list):
        found["required"] = found["required"] + names
