"""An earlier call's arguments as values that a template prints with every digit."""

import json
from decimal import Decimal
from typing import Any

from strictcall import exact_json


class _Number(Decimal):
    """Prints as a number inside a list or a dict too."""

    def __repr__(self) -> str:
        return exact_json.spell(self)

    __str__ = __repr__


def load_arguments(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def _number(text: str) -> float | Decimal:
    return float(text) if repr(float(text)) == text else _Number(text)
