"""A Python value as the JSON data that a model would have to write for it."""

import dataclasses
import enum
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pydantic
import pydantic_core


def json_data(value: Any) -> Any:
    """A copy, in which a `Decimal` stays one. Raises `ValueError` for what JSON cannot hold."""
    if isinstance(value, enum.Enum):
        return json_data(value.value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | int | float | Decimal | None):
        return value
    if isinstance(value, Mapping):
        return {_key(key): json_data(part) for key, part in value.items()}
    if isinstance(value, set | frozenset):  # Equal sets give equal lists.
        return sorted(map(json_data, value), key=repr)
    if isinstance(value, list | tuple):
        return [json_data(item) for item in value]
    if isinstance(value, pydantic.RootModel):
        return json_data(value.root)
    if isinstance(value, pydantic.BaseModel):
        fields = type(value).model_fields
        return {_alias(name, fields.get(name)): _field(value, name, part) for name, part in value}
    if hasattr(value, "__post_root_validators__"):  # A model of Pydantic 1.
        return json_data(value.dict(by_alias=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {it.name: json_data(getattr(value, it.name)) for it in dataclasses.fields(value)}
    if type(value).__module__ == "numpy":  # A cell of a data frame.
        return json_data(value.tolist())
    return pydantic_core.to_jsonable_python(value)


def _key(key: Any) -> str:
    return str(json_data(key))


def _alias(name: str, field: Any) -> str:
    """The key that is read, which need not be the one that `model_dump` writes."""
    alias = field and field.validation_alias
    choices = getattr(alias, "choices", [alias])
    return next((it for it in choices if isinstance(it, str)), name)


def _field(model: pydantic.BaseModel, name: str, part: Any) -> Any:
    try:
        return json_data(part)
    except ValueError:  # Only the model's own serializer knows this type.
        return model.model_dump(mode="json", include={name}, by_alias=False)[name]
