"""Time zones as people name them."""

import functools
import zoneinfo
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import regex

from strictcall.coercion.conventions import Conventions

# These follow daylight saving.
_REGIONS = {
    **dict.fromkeys(("ET", "EASTERN"), "America/New_York"),
    **dict.fromkeys(("CT", "CENTRAL"), "America/Chicago"),
    **dict.fromkeys(("MT", "MOUNTAIN"), "America/Denver"),
    **dict.fromkeys(("PT", "PACIFIC"), "America/Los_Angeles"),
}
# Abbreviations in use that the tz database leaves out, in hours east of Greenwich.
_UNLISTED = {"AST": 3, "BRT": -3, "MESZ": 2, "MEZ": 1, "MYT": 8, "SGT": 8, "SST": 8, "Z": 0}
# The database gives these to Manila and Havana too, where few write them.
_NORTH_AMERICAN = {"PST": -8, "CDT": -5}
_HOURS = r"(?P<sign>[-+−])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
# Neither the end of a date nor that of a range, as in "10:00-11:00", is an offset.
_BEFORE_OFFSET = (
    r"(?<=[T:]\d\d:\d\d(?:[.,]\d+)?)",
    r"(?<=:\d\d(?:[.,]\d+)?|\d ?[ap]\.?m\.?)(?:\s+|(?=\+))",
    r"\s*\(?(?:UTC|GMT) ?",
)
_OFFSET = regex.compile(rf"(?i)(?:{'|'.join(_BEFORE_OFFSET)}){_HOURS}\)?$")
_NAME = regex.compile(r"(?i)(?:\s+\(?|(?<=\d))([a-z_]+(?:/[a-z_-]+)*)(?: time)?\)?$")
_ANY_UTC = regex.compile(r"(?i)\b(?:UTC|GMT|Zulu)\b|\dZ\b|:\d\d ?\+00")


def split(text: str, conventions: Conventions) -> tuple[str, list[tzinfo]]:
    """The text without the zone at its end, and the zones which that may be."""
    if found := _OFFSET.search(text):
        offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
        return text[: found.start()], [timezone(offset if found["sign"] == "+" else -offset)]
    if (found := _NAME.search(text)) and (zones := _named(found[1], conventions)):
        return text[: found.start()], zones
    return text, []


def placed(moment: datetime, zone: tzinfo) -> list[datetime]:
    """Two, in the hour that daylight saving skips or repeats."""
    offsets = (moment.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    return [moment.replace(tzinfo=timezone(it)) for it in dict.fromkeys(offsets) if it is not None]


def names_utc(conventions: Conventions) -> bool:
    return bool(_ANY_UTC.search(conventions.text))


def _named(name: str, conventions: Conventions) -> list[tzinfo]:
    if known := _REGIONS.get(name.upper()) or _iana_names().get(name.casefold()):
        return [zoneinfo.ZoneInfo(known)]
    name = name.upper()
    own = _abbreviations(conventions.timezone) if conventions.timezone else {}
    offsets = [own[name]] if name in own else sorted(_all_abbreviations().get(name, ()))
    return [timezone(offset) for offset in offsets]


@functools.cache
def _iana_names() -> dict[str, str]:
    return {name.casefold(): name for name in zoneinfo.available_timezones() if "/" in name}


def _abbreviations(name: str) -> dict[str, timedelta]:
    year, zone = datetime.now(UTC).year, zoneinfo.ZoneInfo(name)
    moments = (datetime(year, month, 15, tzinfo=zone) for month in (1, 7))
    return {str(it.tzname()).upper(): it.utcoffset() or timedelta() for it in moments}


@functools.cache
def _all_abbreviations() -> dict[str, set[timedelta]]:
    found = defaultdict(set, {name: {timedelta(hours=it)} for name, it in _UNLISTED.items()})
    for zone in _iana_names().values():
        for name, offset in _abbreviations(zone).items():
            found[name].add(offset)
    return {**found, **{name: {timedelta(hours=it)} for name, it in _NORTH_AMERICAN.items()}}
