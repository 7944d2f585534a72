"""What a value that the model spelled its own way can mean in a schema's form."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from strictcall import exact_json
from strictcall.coercion import dates, durations, numbers, times
from strictcall.coercion.conventions import Conventions, check_locale, check_timezone
from strictcall.coercion.mentions import LONGEST_SPELLING, is_mentioned

__all__ = [
    "LONGEST_ABSENCE",
    "Conventions",
    "check_locale",
    "check_timezone",
    "is_mentioned",
    "is_same",
    "localized",
    "means_absent",
    "readings",
]

_ABSENT = re.compile(
    r"None|(?i:|null|n/a|unknown|undefined"
    r"|not (?:applicable|available|given|mentioned|provided|specified|stated))"
)
LONGEST_ABSENCE = 16
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
# In a postcode or a telephone number, these carry meaning.
_CODE = re.compile(r"\+|0\d")
_MAY_BE_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?=$|[Tt ][0-9])")


def means_absent(value: Any) -> bool:
    is_short = isinstance(value, str) and len(value) <= LONGEST_ABSENCE
    return value is None or (is_short and bool(_ABSENT.fullmatch(value.strip())))


def readings(
    wanted: Any, choices: Sequence[str], *, patterned: bool, conventions: Conventions
) -> Iterator[list[Any]]:
    """Groups of meanings, the nearest first. A group with more than one is an ambiguity.

    `choices` are the members of the enums that apply. Only `patterned` strings take dates.
    """
    yield [wanted]
    if isinstance(wanted, dict | list):
        return
    text = _text(wanted)
    yield [choice for choice in choices if choice.casefold() == text.casefold()]
    yield [choice for choice in choices if _folded(choice) == _folded(text)]
    if means_absent(wanted):
        return
    yield from ([spelling] for spelling in (text, text.upper(), text.lower()))
    if text.lower() in _TRUTHS:
        yield [_TRUTHS[text.lower()]]
    amounts = _amounts(wanted, conventions)
    for group in (_negatives(wanted, conventions), amounts):
        yield [_as_json(amount) for amount in group]
    if patterned or any(choice[:1].isdigit() for choice in choices):
        yield [exact_json.spell(amount) for amount in amounts if not _CODE.match(text)]
        yield from _moments(text, conventions)


def localized(value: Any, conventions: Conventions) -> Any:
    """Corrects a valid value that misreads the conversation's 1.200 or 03/04/2024.

    That takes a `locale` or, for a number, amounts that leave no doubt. Other values stay.
    """
    if not (isinstance(value, str) or exact_json.is_number(value)):
        return value
    text = _text(value)
    is_known = _MAY_BE_GROUPED.fullmatch(text) and numbers.is_mark_certain(conventions)
    if is_known and (amount := numbers.miscopied(text, conventions)):
        # A number even for a string, so that a place which takes only text keeps its text.
        return _as_json(amount)
    found = _ISO_DATE.match(text) if conventions.locale else None
    if found and (day := dates.misread(found[0], conventions)):
        return day.isoformat() + text[found.end() :]
    return value


def is_same(wanted: Any, written: Any, conventions: Conventions) -> bool:
    """Whether `written` is the one meaning of `wanted`, in another spelling at most."""
    if means_absent(wanted) and means_absent(written):
        return True
    if isinstance(wanted, dict) and isinstance(written, dict):
        return wanted.keys() == written.keys() and all(
            is_same(part, written[key], conventions) for key, part in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(written, list):
        return len(wanted) == len(written) and all(
            is_same(*pair, conventions) for pair in zip(wanted, written, strict=True)
        )
    if isinstance(wanted, dict | list) or isinstance(written, dict | list):
        return False
    if exact_json.is_number(written):
        number = exact_json.exact(written)
        is_equal = exact_json.is_number(wanted) and exact_json.exact(wanted) == number
        amounts = _amounts(wanted, conventions, with_unit=True)
        return is_equal or [number] in (amounts, _negatives(wanted, conventions))
    if isinstance(written, bool):
        return _TRUTHS.get(_text(wanted).lower()) is written
    if _folded(_text(wanted)) == _folded(_text(written)):
        return True
    # Every other reading of a text begins with a digit, a sign or a duration's P.
    is_formatted = isinstance(written, str) and re.match(r"-?\d|P[T\d]", written)
    groups = readings(wanted, (), patterned=True, conventions=conventions) if is_formatted else ()
    return [written] in groups


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else exact_json.dumps(value)


def _amounts(wanted: Any, conventions: Conventions, *, with_unit: bool = False) -> list[Decimal]:
    if isinstance(wanted, str):
        return numbers.readings(wanted.strip(), conventions, with_unit=with_unit)
    if not exact_json.is_number(wanted):
        return []
    # A JSON number means what JSON says, unless it is a copy of the conversation's digits.
    number = exact_json.exact(wanted)
    if abs(number.adjusted()) >= exact_json.MAX_DIGITS:
        return []
    return [numbers.miscopied(exact_json.spell(number), conventions) or number]


def _negatives(wanted: Any, conventions: Conventions) -> list[Decimal]:
    """A model that copies "USD (1,234.50)" as text often leaves the brackets behind."""
    is_digits = isinstance(wanted, str) and wanted[:1].isdigit()
    return numbers.bracketed(wanted, conventions) if is_digits else []


def _as_json(amount: Decimal) -> int | Decimal:
    return int(amount) if amount.as_tuple().exponent == 0 else amount


def _moments(text: str, conventions: Conventions) -> Iterator[list[str]]:
    if len(text) <= LONGEST_SPELLING:
        yield from times.readings(text, conventions)
        yield durations.readings(text)


def _folded(text: str) -> str:
    """Without case, or what only parts words. Signs, points and symbols all carry meaning."""
    return re.sub(r"[\s_]|(?<=[^\W\d])-|(?<=\w)-(?=[^\W\d])", "", text.casefold())
