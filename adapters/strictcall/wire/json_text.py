"""The JSON text of requests and responses. No number is rounded, and none is NaN or infinite."""

import contextlib
import json
import math
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from strictcall import exact_json
from strictcall.cancellation import checkpoint


def read_json(text: str) -> Any:
    """A fraction is a float if that prints the same, and else a `Decimal`. Raises `ValueError`."""
    return json.loads(text, parse_int=_integer, parse_float=_fraction, parse_constant=_refuse)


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


def _fraction(text: str) -> float | Decimal:
    checkpoint()
    if repr(rounded := float(text)) == text:
        return rounded
    # Most readers would take 1e999 for infinity, and arithmetic on 1e-999999 does not end.
    if len(text) <= exact_json.MAX_DIGITS and not math.isinf(rounded):
        with contextlib.suppress(InvalidOperation):
            if abs((number := Decimal(text)).adjusted()) <= exact_json.MAX_DIGITS:
                return number
    raise ValueError(f"the number {text:.40} is out of range")


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
