"""Makes a `Schema` from a dict, a Python type or a function's signature."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from strictcall import exact_json
from strictcall.errors import SchemaError
from strictcall.schema.cache import CACHE
from strictcall.schema.read import python_formats
from strictcall.schema.read.annotations import arguments_type, readable
from strictcall.schema.read.pydantic_hooks import Hooks, LegacyHooks, explain
from strictcall.schema.schema import PythonType, Schema


def schema_of(source: Any, closed: bool = True, *, of_tool: bool = False) -> Schema:
    """A dict is taken as it is: `wrappers` finds the schema in one that may only hold it."""
    if isinstance(source, Schema):
        return source
    if isinstance(source, Mapping):
        text = _text(dict(source))
        return CACHE.get((text, closed, of_tool), lambda: Schema(text, closed, of_tool=of_tool))
    try:
        if not _hashable(source):
            return _from_type(source, closed)
        # Equal types may differ in the order of their options, which their text shows.
        return CACHE.get((source, repr(source), closed), lambda: _from_type(source, closed))
    except SchemaError:
        raise
    except (pydantic.PydanticUserError, NameError, TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"No JSON Schema can be made from {source!r:.200}: {error}") from None


def _from_type(kind: Any, closed: bool) -> Schema:
    """Loading a value of a function's schema gives its arguments, and never calls it."""
    hooks: Hooks | LegacyHooks
    if isinstance(kind, type) and hasattr(kind, "__post_root_validators__"):
        model: Any = kind
        text, hooks = _text(model.schema(), default=str), LegacyHooks(model)
        shown, enforced = text, python_formats.legacy_enforced(text)
        convert: Callable[[str], Any] = functools.partial(_parse_legacy, model)
    elif isinstance(kind, str | list | int | float | None):
        raise TypeError("a schema is a dict, a type or a function")
    else:
        adapter = pydantic.TypeAdapter(
            arguments_type(kind) if inspect.isroutine(kind) else readable(kind, {})
        )
        marked = adapter.json_schema(schema_generator=python_formats.Marking)
        shown, enforced = python_formats.shown_and_enforced(_text(marked, default=str))
        convert, hooks = adapter.validate_json, Hooks(adapter.core_schema)
    python = PythonType(convert, explain, enforced, hooks.root, tuple(hooks.checks))
    return Schema(shown, closed, python)


def _parse_legacy(model: Any, text: str) -> Any:
    return model.parse_obj(python_formats.legacy_value(model, exact_json.loads(text)))


def _hashable(source: Any) -> bool:
    try:
        hash(source)
    except TypeError:
        return False
    return True


def _text(schema: Any, default: Callable[[Any], Any] | None = None) -> str:
    try:
        text = exact_json.dumps(schema, ensure_ascii=False, allow_nan=True, default=default)
        text.encode()
    except RecursionError:
        raise SchemaError("The schema is nested too deeply.") from None
    except (TypeError, ValueError) as error:
        raise SchemaError(f"The schema is not JSON: {error}") from None
    return text
