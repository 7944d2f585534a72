"""JSON whose numbers never pass through a float."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

import simplejson

from strictcall import exact_json
from strictcall.cancellation import checkpoint

# Python converts no longer integer from or to text.
MAX_DIGITS = 4300


def loads(text: str | bytes, **options: Any) -> Any:
    """As `json.loads`, but a fraction or an exponent gives a `Decimal`. Raises `ValueError`."""
    return json.loads(text, **{"parse_float": _decimal, "parse_constant": _refuse, **options})


def plain_loads(text: str) -> Any:
    """As `json.loads`, NaN and all, but a fraction that a float would round gives a `Decimal`."""
    return json.loads(text, parse_float=lambda digits: plain(_decimal(digits)))


def dumps(value: Any, **options: Any) -> str:
    """As `json.dumps`, but a `Decimal` is written as a number, with all of its digits."""
    fallback = options.pop("default", None)

    def default(item: Any) -> Any:
        if isinstance(item, Decimal):
            return simplejson.RawJSON(spell(item))
        if fallback is None:
            raise TypeError(f"Object of type {type(item).__name__} is not JSON serializable")
        return fallback(item)

    return simplejson.dumps(
        value, use_decimal=False, namedtuple_as_object=False, default=default, **options
    )


def plain(value: Any) -> Any:
    """The value with a float for each `Decimal` that a float can stand for."""
    checkpoint()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal) and exact(float(value)) == value:
        return float(value)
    return value


def exact(number: int | float | Decimal) -> Decimal:
    """The number as it is printed: 0.1, and not the binary fraction nearest to that."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def spell(number: Decimal) -> str:
    """Its digits as they were written, which `str` would not give for 0.0000001."""
    exponent = number.as_tuple().exponent
    if not isinstance(exponent, int):
        raise ValueError(f"{number} is not a JSON number")
    return format(number, "f") if -MAX_DIGITS <= exponent <= 0 else str(number)


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError(f"the exponent of {text:.40} is out of range") from None


def _refuse(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


class _Number(Decimal):
    """Prints as a number inside a list or a dict too."""

    def __repr__(self) -> str:
        return exact_json.spell(self)

    __str__ = __repr__


def load_arguments(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def _number(text: str) -> float | Decimal:
    return float(text) if repr(float(text)) == text else _Number(text)
