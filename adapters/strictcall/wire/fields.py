"""Takes values of the expected type out of a request's JSON."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from strictcall.errors import InvalidRequestError
from strictcall.options.parsing import refuse_unknown

Json = dict[str, Any]

MAX_NAME_LENGTH = 1024


def as_object(value: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidRequestError(f"{what} must be an object, not {type(value).__name__}.")
    return value


def string_at(fields: Mapping[str, Any], key: str) -> str:
    """Empty if it is missing or null."""
    value = fields.get(key)
    if not isinstance(value, str | None):
        raise InvalidRequestError(f"{key} must be a string, not {type(value).__name__}.")
    return value or ""


def take_name(fields: Json, name: str) -> str:
    """Every event of a stream may repeat it, so it has to be short."""
    value = str(fields.pop(name, "") or "")
    if len(value) > MAX_NAME_LENGTH:
        raise InvalidRequestError(f"{name} has at most {MAX_NAME_LENGTH:,} characters.")
    return value


def take_flag(fields: Json, name: str, default: bool = False) -> bool:
    value = fields.pop(name, default)
    if not isinstance(value, bool):
        raise InvalidRequestError(f"{name} must be true or false.")
    return value


def as_list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InvalidRequestError(f"{what} must be a list, not {type(value).__name__}.")
    return value


def take_object(fields: Json, name: str, known: Iterable[str]) -> Json:
    """The members of an object that are not null. An unknown one is an error."""
    given = without_nulls(as_object(fields.pop(name, {}), name))
    with located(name):
        refuse_unknown(given, known)
    return given


def take_count(fields: Json, name: str, default: int, most: int) -> int:
    count = fields.pop(name, default)
    if type(count) is not int or not 1 <= count <= most:
        raise InvalidRequestError(f"{name} must be a whole number from 1 to {most:,}.")
    return count


def take_neutral(fields: Json, neutral: Mapping[str, Any]) -> None:
    """For fields that clients send with the value that asks for nothing. Another is refused."""
    for name, value in neutral.items():
        if fields.pop(name, value) != value:
            raise InvalidRequestError(f"{name} must be {value!r}; no other value is supported.")


def refuse_unsupported(fields: Json, advice: Mapping[str, str]) -> None:
    """For fields that would change the answer. An empty value asks for nothing."""
    for name, instead in advice.items():
        if fields.pop(name, None):
            raise InvalidRequestError(f"{name} is not supported: {instead}.")


def restate(fields: Json, name: str, value: Any, origin: str) -> None:
    """Sets the option that a format spells `origin`, unless `value` is None."""
    if value is not None and fields.setdefault(name, value) != value:
        raise InvalidRequestError(f"{origin} and {name} conflict: they set the same thing.")


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Makes an error say where in the request it is."""
    try:
        yield
    except InvalidRequestError as error:
        raise type(error)(f"{place}: {error}") from None
    except RecursionError:
        raise InvalidRequestError(f"{place} is nested too deeply.") from None
