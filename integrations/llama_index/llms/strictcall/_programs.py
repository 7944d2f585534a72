"""The arguments that a pydantic program needs in order to end on the validated result.

A program builds its object from a call's arguments as Python values, not as JSON. In a stream it
keeps the object with most fields set, and falls back to an unvalidated one without a word.
"""

import functools
from typing import Any

from llama_index.core.program.utils import create_flexible_model, num_valid_fields
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from strictcall import InvalidResultError
from strictcall.schema import schema_of

Json = dict[str, Any]

flexible_model = functools.lru_cache(64)(create_flexible_model)


def python_arguments(kind: type[BaseModel], arguments: Json) -> Json:
    """A strict class takes a date, an enum or a tuple from JSON, but not from JSON's values."""
    if not _is_strict(kind):
        return arguments
    try:
        kind.model_validate(arguments)
    except ValidationError as error:
        refused = {it["loc"][0] for it in error.errors() if it["loc"]}
    else:
        return arguments
    value = schema_of(kind).load(to_json(arguments).decode())
    keys = {name: it.validation_alias or name for name, it in kind.model_fields.items()}
    names = {key: name for name, key in keys.items() if isinstance(key, str) and key in refused}
    converted = arguments | {key: getattr(value, name) for key, name in names.items()}
    rebuilt = _as_streamed(kind, converted)
    if not rebuilt or any(getattr(rebuilt, it) != getattr(value, it) for it in names.values()):
        raise InvalidResultError(
            f"A program cannot rebuild a valid {kind.__name__} from Python values, since the class "
            "is strict. Use structured_predict, which validates the JSON itself."
        )
    return converted


def would_stick(kind: type[BaseModel], arguments: Json) -> bool:
    """Whether a preview might count more fields than the result will, and so win over it."""
    if _is_strict(kind) and any(isinstance(it, list | dict) for it in arguments.values()):
        return True  # In the result, several members may become one value, such as a set.
    completed = _as_streamed(kind, arguments)
    if completed is None:
        return False
    return num_valid_fields(completed) > num_valid_fields(flexible_model(kind)(**arguments))


def _as_streamed(kind: type[BaseModel], arguments: Json) -> BaseModel | None:
    try:
        return kind.model_validate(flexible_model(kind)(**arguments).model_dump(exclude_unset=True))
    except ValidationError:
        return None


@functools.lru_cache(64)
def _is_strict(kind: type[BaseModel]) -> bool:
    waiting: list[Any] = [kind.__pydantic_core_schema__]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            if part.get("strict") is True:
                return True
            # An enum or a path has a strict schema beside the lax one that it uses.
            waiting += (it for key, it in part.items() if key not in ("default", "strict_schema"))
        elif isinstance(part, list | tuple):
            waiting += part
    return False
