"""Whether a conversation holds a value, in any spelling."""

import functools
import itertools
import unicodedata
from datetime import time
from typing import Any, NamedTuple

import babel
import babel.numbers
import regex

from strictcall import exact_json
from strictcall.coercion import dates, numbers, times, units
from strictcall.coercion.conventions import Conventions

# Scripts that put no space between words have a boundary at each character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(
    rf"(?V1)[{_UNSPACED}\p{{S}}#%]|(?:[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]|(?<=\d)[.,](?=\d))+"
)
# Longer text is prose, and no way to spell a date.
LONGEST_SPELLING = 80


class _Words(NamedTuple):
    """A text without case or separators, and the offsets at which its words meet."""

    joined: str
    boundaries: set[int]


def is_mentioned(value: Any, conventions: Conventions) -> bool:
    """Whole words only. For a list or an object, whether any value in it is."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return any(is_mentioned(part, conventions) for part in parts)
    if exact_json.is_number(value):
        return exact_json.exact(value).copy_abs() in conventions.once(numbers.mentioned)
    text = value.strip() if isinstance(value, str) else exact_json.dumps(value)
    if any(_holds_words(it, conventions) for it in (text, *_names(text))):
        return True
    if len(text) > LONGEST_SPELLING:
        return False
    amounts = numbers.readings(text, conventions, with_unit=True)
    return is_mentioned(amounts, conventions) or _holds_moment(text, conventions)


def _holds_words(text: str, conventions: Conventions) -> bool:
    if not (wanted := _words(text).joined):
        return text in conventions.text.split()
    joined, boundaries = conventions.once(_all_words)
    start = joined.find(wanted)
    while start >= 0 and not boundaries.issuperset((start, start + len(wanted))):
        start = joined.find(wanted, start + 1)
    return start >= 0


def _holds_moment(text: str, conventions: Conventions) -> bool:
    """Its day and its time must both be there, unless the conversation names no day at all."""
    days, clocks = dates.days_in(text, conventions), times.clocks_in(text)
    if not (days or clocks) or _is_sentence(text):
        return False
    known = conventions.once(dates.mentioned)
    has_day = any(it in known or (None, *it[1:]) in known for it in days)
    has_clock = not clocks.isdisjoint(conventions.once(times.mentioned))
    if not days or not known:
        return has_clock
    return has_day and (has_clock or clocks <= {time()})


def _is_sentence(text: str) -> bool:
    """A date has no more long words than a weekday, a month and a zone."""
    return len(regex.findall(r"\p{L}{4,}", text)) > 3


def _names(code: str) -> set[str]:
    """What the code of a currency, a country or a language stands for."""
    english = _english()
    found = {english.territories.get(code) if code.isalpha() else None, english.languages.get(code)}
    if code in english.currencies:
        found |= {*units.currency_names(code), babel.numbers.get_currency_symbol(code, english)}
    return set(filter(None, found))


@functools.cache
def _english() -> babel.Locale:
    return babel.Locale("en")


def _all_words(conventions: Conventions) -> _Words:
    return _words(conventions.text)


def _words(text: str) -> _Words:
    words = _WORD.findall(unicodedata.normalize("NFC", text.casefold()))
    return _Words("".join(words), set(itertools.accumulate(map(len, words), initial=0)))
