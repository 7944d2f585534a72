"""Makes a `Schema` from a dict, a Python type or a function's signature."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from strictcall.errors import SchemaError
from strictcall.grammar.schema.schema import PythonType, Schema

_CACHED_SCHEMAS = 512


def schema_of(source: Any, closed: bool = True) -> Schema:
    if isinstance(source, Schema):
        return source
    if isinstance(source, Mapping):
        try:
            return _from_text(json.dumps(dict(source), allow_nan=False, ensure_ascii=False), closed)
        except (TypeError, ValueError) as error:
            raise SchemaError(str(error)) from None
    try:
        return _from_type(source)
    except (pydantic.PydanticUserError, TypeError) as error:
        raise SchemaError(f"No JSON Schema can be made from {source!r}: {error}") from None


def function_schema(function: Callable[..., Any]) -> Schema:
    """The schema of a function's arguments. Loading a value never calls the function."""
    fields: dict[str, Any] = {
        name: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
    }
    return schema_of(pydantic.create_model(function.__name__, **fields))


_from_text = functools.lru_cache(_CACHED_SCHEMAS)(Schema)


@functools.lru_cache(_CACHED_SCHEMAS)
def _from_type(kind: Any) -> Schema:
    adapter = pydantic.TypeAdapter(kind)
    return Schema(
        json.dumps(adapter.json_schema()),
        True,
        PythonType(adapter.validate_json, lambda error: (str(error), ())),
    )
