"""The JSON text of requests and responses. No number is rounded, and none is NaN or infinite."""

import contextlib
import json
import math
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from strictcall import exact_json
from strictcall.stopping import checkpoint

# Their numbers are shown to the model, so 1.50 keeps its last digit.
_CONVERSATIONS = ("messages", "input")


def read_json(text: str) -> Any:
    """A request's fields. Raises `ValueError`."""
    fields = json.loads(text, parse_float=_fraction, parse_int=_integer, parse_constant=_refuse)
    if not isinstance(fields, dict):
        return fields
    return {
        name: value if name in _CONVERSATIONS else exact_json.plain(value)
        for name, value in fields.items()
    }


def write_json(value: Any) -> str:
    """In ASCII, since an error may quote a lone surrogate from the request."""
    return exact_json.dumps(value, separators=(",", ":"), ignore_nan=True, default=str)


def holds_decimal(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(holds_decimal, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Decimal)


def _integer(text: str) -> int:
    """Long ones are slow to convert, and the parser alone would hold the GIL through all."""
    checkpoint()
    return int(text)


def _fraction(text: str) -> Decimal:
    """Most readers would take 1e999 for infinity, and arithmetic on 1e-999999 does not end."""
    checkpoint()
    if len(text) <= exact_json.MAX_DIGITS and not math.isinf(float(text)):
        with contextlib.suppress(InvalidOperation):
            if abs((number := Decimal(text)).adjusted()) <= exact_json.MAX_DIGITS:
                return number
    raise ValueError(f"the number {text:.40} is out of range")


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
