"""What Python's times and decimals take, which Pydantic's JSON Schemas get wrong.

They demand a zone of every `datetime`, and allow any text for a `Decimal`. The prompt keeps
Pydantic's words, which models know. The grammar and validation get the true formats.
"""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from strictcall import exact_json
from strictcall.schema.read.formats import DECIMAL

_MARK = "x-strictcall-format"
# For each of Pydantic's formats: the one with an optional zone, and the one with none.
_ANY_ZONE = {"date-time": "iso-date-time", "time": "iso-time"}
_NO_ZONE = {"date-time": "date-time-local", "time": "time-local"}
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}T"
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?"
_ZONE = "(Z|[+-][0-9]{2}:[0-9]{2})?"
# In the little regex syntax that every server reads.
_PATTERNS = {
    "iso-date-time": _DAY + _CLOCK + _ZONE,
    "iso-time": _CLOCK + _ZONE,
    "date-time-local": _DAY + _CLOCK,
    "time-local": _CLOCK,
    DECIMAL: r"-?[0-9]+(\.[0-9]+)?",
}


class Marking(GenerateJsonSchema):
    """Notes beside each format the one to enforce."""

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        return _marked_time(super().datetime_schema(schema), schema.get("tz_constraint"))

    def time_schema(self, schema: Any) -> dict[str, Any]:
        return _marked_time(super().time_schema(schema), schema.get("tz_constraint"))

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        found = super().decimal_schema(schema)
        for branch in found.get("anyOf", [found]):
            if branch.get("type") == "string":
                branch[_MARK] = [None, DECIMAL]
        return found


def shown_and_enforced(marked: str) -> tuple[str, str]:
    """Takes and gives schemas as JSON."""
    if _MARK not in marked:
        return marked, marked
    return _rewritten(marked, _unmarked), _rewritten(marked, _enforced)


def portable(enforced: str) -> Any:
    """The schema with patterns in place of the formats that a server may not know."""

    def spelled_out(schema: dict[str, Any]) -> dict[str, Any]:
        pattern = _PATTERNS.get(str(schema.get("format")))
        rest = {key: value for key, value in schema.items() if key != "format"}
        return {"pattern": f"^{pattern}$", **rest} if pattern else schema

    return json.loads(enforced, object_hook=spelled_out)


def legacy_enforced(text: str) -> str:
    """Pydantic 1 has no type that demands a zone."""

    def relaxed(schema: dict[str, Any]) -> dict[str, Any]:
        name = _ANY_ZONE.get(str(schema.get("format")))
        return {**schema, "format": name} if name and schema.get("type") == "string" else schema

    return _rewritten(text, relaxed)


def legacy_value(model: Any, value: Any) -> Any:
    """A Pydantic 1 model is given `Decimal`s only if it has a field for one."""
    waiting, seen = list(model.__fields__.values()), set()
    while waiting:
        field = waiting.pop()
        if isinstance(field.type_, type) and issubclass(field.type_, Decimal):
            return value
        if field not in seen:
            seen.add(field)
            waiting += [*(field.sub_fields or ()), *getattr(field.type_, "__fields__", {}).values()]
    return exact_json.plain(value)


def _marked_time(schema: dict[str, Any], constraint: Any) -> dict[str, Any]:
    names = {None: _ANY_ZONE, "naive": _NO_ZONE}.get(constraint)
    return {**schema, _MARK: [schema["format"], names[schema["format"]]]} if names else schema


def _unmarked(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != _MARK}


def _enforced(schema: dict[str, Any]) -> dict[str, Any]:
    """A format that the field sets itself has the last word."""
    match schema.get(_MARK):
        case [usual, name] if schema.get("format") == usual:
            return {**_unmarked(schema), "format": name}
    return _unmarked(schema)


def _rewritten(text: str, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> str:
    return json.dumps(json.loads(text, object_hook=rewrite), ensure_ascii=False)
