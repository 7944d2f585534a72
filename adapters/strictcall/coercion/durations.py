"""Durations as people spell them, in the form of RFC 3339."""

import contextlib
import re
from datetime import timedelta
from typing import Any

import pydantic

_ISO_DURATION = pydantic.TypeAdapter(timedelta)


def readings(text: str) -> list[str]:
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
