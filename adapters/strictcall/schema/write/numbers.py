"""Regexes for the JSON numbers in a range. Only a bound limits their digits."""

import functools
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction

from strictcall import exact_json
from strictcall.grammar.backends.llguidance import is_empty
from strictcall.grammar.regex.write import escape
from strictcall.grammar.rules import Intersection, Pattern, Rule
from strictcall.schema.read.keywords import MAX_PLACES
from strictcall.schema.solve.value_sets import Bound, common_multiple, exact

# Each digit of a bound nests its regex one deeper, so a longer bound is rounded inward.
_BOUND_DIGITS = 80
_BOUND_DECIMALS = 40
_MAX_EXPONENT = 307
_MAX_LISTED = 1000
_FRACTIONAL = r"-?[0-9]+\.[0-9]*[1-9]0*"
# Stands for "more than zero" as the start of a range.
_ABOVE_ZERO = Fraction(1, 10**MAX_PLACES)


def listed_numbers(values: Iterable[float | Decimal]) -> Pattern:
    spellings: list[str] = []
    for value in values:
        if value == int(value) and (isinstance(value, int) or -1e16 < value < 1e16):
            spellings += [str(int(value))] + ([] if isinstance(value, int) else [str(value)])
        else:
            spellings += [str(value), f"{exact_json.exact(value):f}"]
    return Pattern("|".join(map(escape, dict.fromkeys(spellings))))


@functools.lru_cache(512)
def number_rule(
    low: Bound | None, high: Bound | None, integer: bool | None, step: Fraction | None
) -> tuple[Rule | None, bool]:
    """The rule, or None if no number fits, and whether the rule enforces `step`."""
    if integer:
        step = common_multiple(step, Fraction(1))
    if step and low and high:
        first, last = _multiples(low, high, step)
        if first > last:
            return None, True
        if last - first < _MAX_LISTED and step != 1 and integer is not False:
            multiples = (count * step for count in range(first, last + 1))
            return Pattern("|".join(_spellings(it, bool(integer)) for it in multiples)), True
    regex = "|".join(_signed(low, high, bool(integer), exponents=step is None))
    if not regex:
        return None, True
    rules: list[Rule] = [Pattern(regex)]
    decimals = _decimals(step) if step else 0
    units = int(step * 10**decimals) if step else 1
    # Only the factors 2 and 5 show in the last digits.
    visible = math.gcd(units, 10_000 if units % 10_000 == 0 else 1000)
    if visible > 1:
        rules.append(Pattern(_endings(visible, decimals)))
    if step and not integer:
        rules.append(Pattern(rf"-?[0-9]+(?:\.[0-9]{{0,{decimals}}}0*)?"))
    if integer is False:
        rules.append(Pattern(_FRACTIONAL))
    if len(rules) == 1:
        return rules[0], visible == units
    rule = Intersection(tuple(rules))
    return None if is_empty(rule) else rule, visible == units


def _spellings(value: Fraction, integer: bool) -> str:
    """Zeros at the end are allowed, since they give a decimal its scale."""
    decimals = _decimals(value)
    digits = escape(f"{Decimal(f'{value * 10**decimals}e-{decimals}'):f}")
    return digits if integer else digits + ("0*" if decimals else r"(?:\.0+)?")


def _multiples(low: Bound, high: Bound, step: Fraction) -> tuple[int, int]:
    first = math.floor(low.value / step) + 1 if low.exclusive else math.ceil(low.value / step)
    last = math.ceil(high.value / step) - 1 if high.exclusive else math.floor(high.value / step)
    return first, last


def _decimals(value: Fraction, most: int = MAX_PLACES) -> int:
    return next((count for count in range(most) if 10**count % value.denominator == 0), most)


def _endings(units: int, decimals: int) -> str:
    """Numbers that are multiples of `units` once their point is moved right by `decimals`."""
    width = next(count for count in range(5) if 10**count % units == 0)
    # Of the digits that matter, `whole` stand before the point. Or `skipped` decimals precede them.
    whole, skipped = max(width - decimals, 0), max(decimals - width, 0)
    options = {rf"[0-9]+(?:\.[0-9]{{1,{skipped}}})?"} if skipped else set()
    for ending in range(0, 10**width, units):
        digits = f"{ending:0{width}}"
        head, tail = digits[:whole], digits[whole:].rstrip("0")
        start = f"(?:[0-9]*{head}|{int(head)})" if head else "[0-9]+"
        fraction = rf"\.[0-9]{{{skipped}}}{tail}0*"
        options.add(start + (fraction if tail else f"(?:{fraction})?"))
    return f"-?(?:{'|'.join(sorted(options))})"


def _signed(low: Bound | None, high: Bound | None, integer: bool, exponents: bool) -> Iterator[str]:
    least, most = _inclusive(low, 1, integer), _inclusive(high, -1, integer)
    for sign, start, end in (
        ("", least, most),
        ("-", None if most is None else -most, None if least is None else -least),
    ):
        # Only among negative fractions is there a -0.00.
        if sign and end == 0:
            continue
        start = max(start or Fraction(), Fraction(1 if sign and integer else 0))
        plain = _between(start, end, 0) if integer else _fractions(start, end)
        yield from (sign + it for it in plain)
        if exponents and (end is None or end > 0):
            yield from (sign + it for it in _scientific(start, end))


def _inclusive(bound: Bound | None, inward: int, integer: bool) -> Fraction | None:
    if bound is None or not bound.exclusive:
        return bound and bound.value
    if integer or not 0 < abs(bound.value) < 1e15:
        return bound.value + inward * _ABOVE_ZERO
    # In a float field, a spelling that is nearer than the next float would be the bound itself.
    return exact(math.nextafter(bound.value, inward * math.inf))


def _fractions(start: Fraction, end: Fraction | None) -> Iterator[str]:
    is_above_zero = start == _ABOVE_ZERO and (end is None or end >= Fraction(1, 10**20))
    bounds = filter(None, (None if is_above_zero else start, end))
    decimals = max((_decimals(it, _BOUND_DECIMALS) for it in bounds), default=0)
    yield from _between(start, end, decimals + 1)
    if is_above_zero:
        yield rf"0\.0{{{decimals + 1},}}[1-9][0-9]*"


def _between(start: Fraction, end: Fraction | None, decimals: int) -> Iterator[str]:
    """The bounds count to `decimals` places, and any more may follow. With 0, only integers."""
    scale = 10**decimals
    first = -_rounded_down(-math.ceil(start * scale))
    narrowest = len(str(first // scale))
    last = 10**narrowest * scale - 1
    if end is not None:
        # A last place of 0 lets only zeros follow the highest number.
        unit = min(scale, 10)
        last = _rounded_down(math.floor(end * scale / unit) * unit)
    if first > last:
        return
    widest = len(str(last // scale))
    for width in sorted({narrowest, widest}):
        low = max(first, 10 ** (width - 1) * scale if width > 1 else 0)
        high = min(last, 10**width * scale - 1)
        size = width + decimals
        yield _digits(f"{low:0{size}}", f"{high:0{size}}", width, bool(decimals))
    if end is None or widest - narrowest > 1:
        most = "" if end is None else widest - 2
        yield f"[1-9][0-9]{{{narrowest},{most}}}{_free(0, bool(decimals))}"


def _rounded_down(number: int) -> int:
    unit: int = 10 ** max(len(str(abs(number))) - _BOUND_DIGITS, 0)
    return number // unit * unit


def _free(whole: int, fraction: bool, digit: str = "[0-9]") -> str:
    """Any digits. `whole` of them come before the point; below 0, the point has been written."""
    if whole < 0:
        return f"{digit}*"
    return (f"{digit}{{{whole}}}" if whole else "") + (rf"(?:\.{digit}+)?" if fraction else "")


def _digits(low: str, high: str, whole: int, fraction: bool) -> str:
    """From `low` to `high`, with a point after `whole` of them. Decimals may end early."""
    if not low.strip("0") and not high.strip("9"):
        return _free(whole, fraction)
    if not low.strip("0") and not high.strip("0"):
        return _free(whole, fraction, "0")

    def rest(start: str, end: str) -> str:
        return _digits(start, end, whole - 1, fraction)

    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    first, last = int(low[0]), int(high[0])
    if first == last:
        options = [low[0] + rest(low[1:], high[1:])]
    else:
        options = []
        if low[1:] != zeros:
            options.append(low[0] + rest(low[1:], nines))
            first += 1
        if high[1:] != nines:
            options.append(high[0] + rest(zeros, high[1:]))
            last -= 1
        if first <= last:
            options.append(f"[{first}-{last}]{rest(zeros, nines)}")
    regex = ("" if whole else r"\.") + (
        options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"
    )
    return f"(?:{regex})?" if whole <= 0 and not low.strip("0") else regex


def _scientific(start: Fraction, end: Fraction | None) -> Iterator[str]:
    """Forms such as 1.5e-07, for each power of ten that lies wholly in the range."""
    first, last = -_MAX_EXPONENT, _MAX_EXPONENT
    if start > Fraction(1, 10**_MAX_EXPONENT):
        first = _magnitude(start) + 1 - (start == Fraction(10) ** _magnitude(start))
    if end is not None:
        # Rounding may carry 9.99... up to the next power.
        last = min(last, _magnitude(end) - 1)
    for sign, low, high in ((r"\+?", max(first, 0), last), ("-", max(-last, 1), -first)):
        if powers := "|".join(_between(Fraction(low), Fraction(high), 0)):
            yield f"[1-9]{_free(0, True)}[eE]{sign}0?(?:{powers})"


def _magnitude(value: Fraction) -> int:
    guess = len(str(value.numerator)) - len(str(value.denominator))
    return guess - (Fraction(10) ** guess > value)
