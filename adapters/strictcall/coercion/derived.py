"""Whether a number, a date or a time can be worked out from what a conversation says."""

import functools
import importlib
import itertools
import math
from typing import Any

import regex

from strictcall.coercion import dates, numbers, times
from strictcall.coercion.conventions import Conventions
from strictcall.coercion.mentions import LONGEST_SPELLING

# Among more numbers than this, some pair gives nearly any other.
_MOST_OPERANDS = 24
# Between units of time, and between metric ones.
_FACTORS = (7, 12, 24, 60, 100, 365, 1000, 1024, 3600, 10**6)
_AMOUNTS = {"half": 0.5, "couple": 2, "pair": 2, "both": 2, "twice": 2, "double": 2, "dozen": 12}
# Each in its smaller units.
_SPANS = {
    "minute": (60,),
    "hour": (60, 3600),
    "day": (24, 86400),
    "week": (7,),
    "month": (30,),
    "year": (12, 365),
    "decade": (10,),
    "century": (100,),
    "daily": (365,),
    "weekly": (52,),
    "monthly": (12,),
    "quarterly": (4,),
}
_DAY_WORDS = r"weekend|christmas|easter|halloween|thanksgiving|(?:19|20)\d\d|\d+(?:st|nd|rd|th)"
_DAY_PARTS = r"morning|afternoon|evening|night|tonight"
_HOUR_WORDS = r"now|asap|immediately|earliest|latest|half past|quarter"
_DAY_KEYS = regex.compile(r".*(?:day|week|month|year|uary|ber$)|march|april|may|june|july|august")
_HOUR_KEYS = regex.compile(r"hour|minute|0 second ago")


def is_computed(value: Any, conventions: Conventions) -> bool:
    """Whether it is a number of the conversation, in another unit at most, or comes from two."""
    words = set(regex.findall(r"\p{L}+", conventions.text.casefold()))
    given = {float(number) for number in conventions.once(numbers.mentioned)}
    if len(given) > _MOST_OPERANDS:
        return True
    results = {it * factor**power for it in given for factor in _FACTORS for power in (1, -1)}
    # "More than 5" is at least 6, and "a ticket" is one.
    results |= {1, *(it + step for it in given for step in (1, -1))}
    results |= {it for word in words & _SPANS.keys() for it in _SPANS[word]}
    given |= {_AMOUNTS[word] for word in words & _AMOUNTS.keys()}
    for left, right in itertools.permutations(given, 2):
        results |= {left + right, left - right, left * right, left / (right or 1)}
        results |= {left * (1 + right), left * (1 - right)} if right < 1 else set()
    wanted = abs(float(str(value)))
    return any(math.isclose(wanted, it, rel_tol=1e-3) for it in given | results)


def is_moment(text: str, conventions: Conventions) -> bool:
    is_short = len(text) <= LONGEST_SPELLING and len(regex.findall(r"\p{L}{4,}", text)) <= 2
    return is_short and bool(dates.days_in(text, conventions) or times.clocks_in(text))


def has_moment(text: str, conventions: Conventions) -> bool:
    """Whether the conversation speaks of any day, for a date, or of any hour, for a time."""
    folded, (day_words, hour_words) = conventions.text.casefold(), _words(conventions.languages)
    if dates.days_in(text, conventions):
        said = bool(conventions.once(dates.mentioned)) or bool(conventions.once(times.mentioned))
        return bool(said or day_words.search(folded) or hour_words.search(folded))
    hours = {it for clock in times.clocks_in(text) for it in (clock.hour, clock.hour % 12)}
    said_hour = conventions.once(times.mentioned) or hour_words.search(folded)
    return bool(said_hour) or not hours.isdisjoint(conventions.once(numbers.mentioned))


@functools.lru_cache(16)
def _words(languages: tuple[str, ...]) -> tuple[regex.Pattern[str], regex.Pattern[str]]:
    """Those for a day, such as "tomorrow" and "Montag", and those for an hour."""
    from dateparser.data import language_order

    known: list[tuple[str, str]] = []
    for language in filter(language_order.__contains__, languages):
        info = importlib.import_module(f"dateparser.data.date_translation_data.{language}").info
        named = info | info["relative-type"]
        for key in (it for it in named if _DAY_KEYS.match(it) or _HOUR_KEYS.match(it)):
            # Short forms, such as "set" and "out", are common words of other languages.
            known += ((key, it) for it in named[key] if len(it) > 3 or not it.isascii())

    def pattern(own: str, keys: regex.Pattern[str]) -> regex.Pattern[str]:
        words = {word for key, word in known if keys.match(key)}
        listed = rf"(?<!\p{{Latin}})(?:{own}|\L<words>)(?!\p{{Latin}})"
        return regex.compile(listed, words=words)

    return pattern(f"{_DAY_WORDS}|{_DAY_PARTS}", _DAY_KEYS), pattern(_HOUR_WORDS, _HOUR_KEYS)
