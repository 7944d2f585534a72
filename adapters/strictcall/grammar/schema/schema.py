"""A checked JSON Schema, with its grammar rule and its validation."""

import json
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from strictcall.errors import InvalidResultError, SchemaError
from strictcall.grammar.rules import JsonValue, Rule


class Schema:
    """An output or a tool's arguments. `convert` turns valid JSON text into a Python value."""

    typed = True

    def __init__(
        self, text: str, closed: bool, convert: Callable[[str], Any] | None = None
    ) -> None:
        self.json_schema: dict[str, Any] = json.loads(text)
        self.key = (text, closed)
        self._closed = closed
        self._convert = convert
        try:
            self._validator = jsonschema_rs.validator_for(self.json_schema, retriever=_no_fetch)
        except ValueError as error:
            raise SchemaError(f"The schema is not valid: {_describe(error)}") from None

    def rule(self) -> Rule:
        schema = _close(self.json_schema) if self._closed else self.json_schema
        spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        return JsonValue({**schema, "x-guidance": spacing})

    def load(self, text: str) -> Any:
        try:
            value = json.loads(text)
            self._validator.validate(value)
            return self._convert(text) if self._convert else value
        except ValueError as error:
            raise InvalidResultError(f"The result is not valid: {_describe(error)}") from error


def _describe(error: ValueError) -> str:
    if isinstance(error, jsonschema_rs.ValidationError):
        return f"{error.message} (at /{'/'.join(map(str, error.instance_path))})"
    return str(error)


def _no_fetch(uri: str) -> Any:
    raise ValueError(f"references are never fetched, and {uri} is outside the schema")


def _close(node: Any) -> Any:
    if isinstance(node, list):
        return [_close(item) for item in node]
    if not isinstance(node, dict):
        return node
    closed = {
        key: value if key in ("const", "enum") else _close(value) for key, value in node.items()
    }
    if node.get("type") == "object" and "properties" in node:
        closed.setdefault("additionalProperties", False)
    return closed
