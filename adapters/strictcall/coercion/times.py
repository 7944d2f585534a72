"""Dates, times and durations as people spell them, in the forms of RFC 3339."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import pydantic

# Each further language makes a text that is no date slower to refuse.
_LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ja"]
# The parser fills in what a text leaves out. What differs between these two was left out.
_TODAYS = (datetime(2001, 1, 2), datetime(2003, 3, 4))
_ISO_DURATION = pydantic.TypeAdapter(timedelta)


def readings(text: str) -> Iterator[list[str]]:
    """Date-times and dates, or times, then durations. With no zone, a time is in UTC."""
    moments: list[datetime] = []
    clocks: list[datetime] = []
    timed = False
    for order in ("YMD",) if re.match(r"\d{4}", text) else ("MDY", "DMY", "YMD"):
        first, second = (_parse(text, order, today) for today in _TODAYS)
        if first.date_obj and second.date_obj:
            moment = first.date_obj if first.date_obj.tzinfo else first.date_obj.replace(tzinfo=UTC)
            timed |= first.period == "time"
            if first.date_obj.date() == second.date_obj.date():
                moments.append(moment)
            if first.period == "time":
                clocks.append(moment)
    dates = list(dict.fromkeys(moment.date().isoformat() for moment in moments))
    whole = list(dict.fromkeys(map(_spelled, moments)))
    yield from (whole, dates) if timed else (dates, whole)
    yield list(dict.fromkeys(_spelled(clock).partition("T")[2] for clock in clocks))
    yield _durations(text)


def _parse(text: str, order: str, today: datetime) -> Any:
    from dateparser.date import DateData, DateDataParser

    settings: Any = {
        "DATE_ORDER": order,
        "PREFER_LOCALE_DATE_ORDER": False,
        "PARSERS": ["absolute-time"],
        "RELATIVE_BASE": today,
        "RETURN_TIME_AS_PERIOD": True,
    }
    try:
        return DateDataParser(_LANGUAGES, settings=settings).get_date_data(text)
    except (ValueError, OverflowError):
        return DateData()


def _spelled(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def _durations(text: str) -> list[str]:
    import pytimeparse2  # type: ignore[import-untyped, unused-ignore]
    from dateutil.relativedelta import relativedelta

    if re.fullmatch(r"P[\d.WD]*(T[\d.HMS]+)?", text):
        with contextlib.suppress(ValueError):
            return _duration(relativedelta() + _ISO_DURATION.validate_python(text))
    # A bare number has no unit, and 1:30 may count hours or minutes.
    spellings = [f"{text}:00", text] if re.fullmatch(r"\d+:\d\d", text) else [text]
    if not re.search(r"[^\d.\s]", text):
        return []
    spans = (pytimeparse2.parse(it.replace(" and ", " "), as_timedelta=True) for it in spellings)
    return [spelled for span in spans if span is not None for spelled in _duration(span)]


def _duration(span: Any) -> list[str]:
    span = span.normalized()
    days = {"Y": span.years, "M": span.months, "D": span.days}
    clock = {"H": span.hours, "M": span.minutes, "S": span.seconds}
    if span.microseconds or min(*days.values(), *clock.values()) < 0:
        return []
    date_part, time_part = _units(days), _units(clock)
    return [f"P{date_part}T{time_part}" if time_part else f"P{date_part or '0D'}"]


def _units(counts: dict[str, int]) -> str:
    """RFC 3339 skips no unit between the first and the last."""
    parts = "".join(f"{count:.0f}{unit} " for unit, count in counts.items())
    return re.sub(r"^(0\w )+|(?<= )(0\w )+$", "", parts).replace(" ", "")
