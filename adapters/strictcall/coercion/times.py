"""Dates and times as people spell them, in the forms of RFC 3339."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

import regex

from strictcall.coercion import dates, zones
from strictcall.coercion.conventions import Conventions, check_timezone

# dateparser guesses what a text leaves open. What differs between these two settings was guessed.
_GUESSES = ((datetime(2001, 1, 2), "DMY"), (datetime(2003, 3, 4), "MDY"))
_ISO = regex.compile(r"(\d{4}-\d\d-\d\d)?[T ]?(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
_FRACTION = regex.compile(r":\d\d:\d\d[.,](\d+)")
_CLOCK = regex.compile(
    r"(?i)(?<!\d[./:]?|:\d\d[+-])(?P<at>\bat )?(?P<hour>[012]?\d)"
    r"(?:[:.h](?P<minute>[0-5]\d)(?::\d\d(?:\.\d+)?)?)?(?![./-]\d{4}|[./]?\d)"
    r" ?(?:(?P<half>[ap])\.?m\b|(?P<word>uhr|uur|o'clock|h\b|[時点]))?"
)
_CLOCK_WORDS = {"noon": time(12), "midday": time(12), "midnight": time()}


class _Parsed(NamedTuple):
    day: date | None
    clock: time | None


def readings(text: str, conventions: Conventions) -> Iterator[list[str]]:
    """Date-times, dates and times, each as the text gives it before one that adds or drops."""
    rest, named = zones.split(text, conventions)
    found = _parse(rest, conventions)
    days = [it.day for it in found if it.day]
    clocks = [it.clock for it in found if it.clock is not None]
    fraction = "".join(f".{digits}" for digits in _FRACTION.findall(rest)[:1])
    only_days = _unique(day.isoformat() for day in days)
    if not clocks:
        yield only_days
    moments = [datetime.combine(it.day, it.clock or time()) for it in found if it.day]
    for group in _zoned(moments, named, conventions):
        yield _unique(_spelled(moment, fraction) for moment in group)
    if clocks:
        yield only_days
        moments = [datetime.combine(day, clocks[0]) for day in days or _likely_days(conventions)]
        for group in _zoned(moments, named, conventions):
            yield _unique(_spelled(moment, fraction).partition("T")[2] for moment in group)


def mentioned(conventions: Conventions) -> set[time]:
    return clocks_in(conventions.text)


def clocks_in(text: str) -> set[time]:
    """Whatever a time of day in the text may stand for, to the minute."""
    words = regex.findall(r"\b(?:noon|midday|midnight)\b", text.lower())
    clocks = {_CLOCK_WORDS[word] for word in words}
    for found in _CLOCK.finditer(text):
        hour, half = int(found["hour"]), (found["half"] or "").lower()
        if hour < 24 and any(found.group("at", "minute", "half", "word")):
            hours = [hour % 12 + 12 * (half == "p")] if half else [hour]
            # "At 4" is as likely in the afternoon.
            hours += [hour + 12] if not half and len(found["hour"]) == 1 else []
            clocks.update(time(it, int(found["minute"] or 0)) for it in hours)
    return clocks


def _zoned(
    moments: list[datetime], named: list[tzinfo], conventions: Conventions
) -> Iterator[list[datetime]]:
    if not named:
        yield moments
    places = named or ([check_timezone(conventions.timezone)] if conventions.timezone else [])
    yield [it for moment in moments for zone in places for it in zones.placed(moment, zone)]
    # Models end a time with Z from habit.
    is_utc = [zone.utcoffset(None) for zone in named] == [timedelta()]
    if is_utc and conventions.texts and not conventions.once(zones.names_utc):
        yield moments


def _likely_days(conventions: Conventions) -> list[date]:
    """The days on which a bare time may fall, which decide whether it is in daylight saving."""
    days = []
    today = datetime.now(UTC).date()
    for year, month, day in conventions.once(dates.mentioned):
        with contextlib.suppress(ValueError):
            days.append(date(year or today.year, month, day))
    return sorted(days) or [today]


def _parse(text: str, conventions: Conventions) -> list[_Parsed]:
    spellings = [text]
    if found := dates.IN_DIGITS.search(text):
        days = dates.readings(found, conventions)
        spellings = [f"{text[: found.start()]}{day}{text[found.end() :]}" for day in days]
    parsed = filter(None, (_parse_one(it, conventions.languages) for it in spellings))
    return [it for one in parsed for it in ([one] if found else _in_each_century(one, text))]


def _in_each_century(parsed: _Parsed, text: str) -> list[_Parsed]:
    day = parsed.day
    if day is None or str(day.year) in text:
        return [parsed]
    return [parsed._replace(day=day.replace(year=it)) for it in dates.centuries(day.year % 100)]


@functools.lru_cache(256)
def _parse_one(text: str, languages: tuple[str, ...]) -> _Parsed | None:
    """Of a text with no zone, in which a date in digits has ISO's order."""
    if text and (iso := _ISO.fullmatch(text)):
        with contextlib.suppress(ValueError):
            day = date.fromisoformat(iso[1]) if iso[1] else None
            return _Parsed(day, time.fromisoformat(iso[2]) if iso[2] else None)
        return None
    first = _dateparser(text, languages, *_GUESSES[0])
    # A zone that is left is one that `zones` does not know, and that dateparser only guesses.
    if not first.date_obj or first.date_obj.tzinfo:
        return None
    second = _dateparser(text, languages, *_GUESSES[1])
    is_whole = second.date_obj and second.date_obj.date() == first.date_obj.date()
    clock = first.date_obj.time() if first.period == "time" else None
    return _Parsed(first.date_obj.date() if is_whole else None, clock)


def _dateparser(text: str, languages: tuple[str, ...], today: datetime, order: str) -> Any:
    from dateparser.data import language_order
    from dateparser.date import DateData, DateDataParser

    settings: Any = {
        "DATE_ORDER": "YMD" if regex.search(r"\d{4}-\d|^\d{4}", text) else order,
        "PREFER_LOCALE_DATE_ORDER": False,
        "PARSERS": ["absolute-time"],
        "RELATIVE_BASE": today,
        "RETURN_TIME_AS_PERIOD": True,
    }
    known = [language for language in languages if language in language_order]
    try:
        return DateDataParser(known, settings=settings).get_date_data(text)
    except (ValueError, OverflowError):
        return DateData()


def _spelled(moment: datetime, fraction: str) -> str:
    """The fraction is the text's own, since a `datetime` holds only six digits of it."""
    whole = moment.isoformat(timespec="seconds")
    return whole[:19] + fraction + whole[19:].replace("+00:00", "Z")


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
