"""Numbers as people write them."""

import math

import regex

_SIGN = r"(?P<sign>[-+−]?)"
_CURRENCY = regex.compile(r"\p{Sc}\s?|\s?\p{Sc}|^[A-Z]{3}\s?|\s?[A-Z]{3}$")
_UNIT = regex.compile(r"\s?[\p{L}%°][\p{L}/. ]*$")
_PLAIN = regex.compile(rf"{_SIGN}(?P<whole>[0-9]+)(?:\.(?P<fraction>[0-9]+))?")
# In thousands, or in India's hundreds of them.
_GROUPED = regex.compile(
    rf"{_SIGN}(?P<whole>[1-9][0-9]{{0,2}}(?P<mark>[,.'’_\s])(?:[0-9]{{2,3}}(?P=mark))*[0-9]{{3}})"
    r"(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?"
)
_DECIMAL_COMMA = regex.compile(rf"{_SIGN}(?P<whole>[0-9]+),(?P<fraction>[0-9]+)")


def readings(text: str) -> list[int | float]:
    """`1.200` has two. `1,200` has one: a model that writes JSON does not mean 1.2 by it."""
    text = _CURRENCY.sub("", text)
    found = [_PLAIN.fullmatch(text), _GROUPED.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text)]
    if not any(found) and regex.fullmatch(r"-?[0-9.]+[eE][-+]?[0-9]+", text):
        return (
            [_narrowed(float(text))] if text.count(".") < 2 and math.isfinite(float(text)) else []
        )
    return [_number(match) for match in found if match]


def without_unit(text: str) -> str:
    return _UNIT.sub("", text)


def _number(match: regex.Match[str]) -> int | float:
    digits = ("-" if match["sign"] in ("-", "−") else "") + regex.sub(r"\D", "", match["whole"])
    return _narrowed(float(f"{digits}.{match['fraction']}")) if match["fraction"] else int(digits)


def _narrowed(number: float) -> int | float:
    return int(number) if number.is_integer() else number
