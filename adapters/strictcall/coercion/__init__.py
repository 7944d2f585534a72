"""What a value that the model spelled its own way can mean in a schema's form."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from strictcall import exact_json
from strictcall.coercion import numbers, times
from strictcall.coercion.conventions import Conventions, check_locale, check_timezone

__all__ = [
    "LONGEST_ABSENCE",
    "Conventions",
    "check_locale",
    "check_timezone",
    "is_mentioned",
    "is_same",
    "means_absent",
    "readings",
]

_ABSENT = re.compile(
    r"None|(?i:|null|n/a|unknown|undefined"
    r"|not (?:applicable|available|given|mentioned|provided|specified|stated))"
)
LONGEST_ABSENCE = 16
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
# Longer text is prose, and no way to spell a date or a number.
_LONGEST = 80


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
    text = wanted.strip() if isinstance(wanted, str) else exact_json.dumps(wanted)
    yield [choice for choice in choices if choice.casefold() == text.casefold()]
    yield [choice for choice in choices if _folded(choice) == _folded(text)]
    if means_absent(wanted):
        return
    yield from ([spelling] for spelling in (text, text.upper(), text.lower()))
    if text.lower() in _TRUTHS:
        yield [_TRUTHS[text.lower()]]
    if len(text) <= _LONGEST:
        yield numbers.readings(text)
        if patterned:
            yield from times.readings(text)


def is_same(wanted: Any, written: Any, conventions: Conventions) -> bool:
    """Whether the two differ only in case or spelling."""
    if means_absent(wanted) and means_absent(written):
        return True
    if isinstance(wanted, dict | list) or isinstance(written, dict | list):
        return bool(wanted == written)
    first, second = (it if isinstance(it, str) else exact_json.dumps(it) for it in (wanted, written))
    if exact_json.is_number(written) and numbers.readings(numbers.without_unit(first)) == [
        exact_json.plain(written)
    ]:
        return True
    return _folded(first) == _folded(second)


def is_mentioned(value: Any, conventions: Conventions) -> bool:
    """Whether the conversation holds this scalar, as whole words."""
    text = value if isinstance(value, str) else exact_json.dumps(value)
    pattern = rf"(?i)(?<!\w){re.escape(text)}(?!\w)"
    return bool(text and re.search(pattern, conventions.text))


def _folded(text: str) -> str:
    """Without case, or what only parts words. Signs, points and symbols all carry meaning."""
    return re.sub(r"[\s_]|(?<=[^\W\d])-|(?<=\w)-(?=[^\W\d])", "", text.casefold())
