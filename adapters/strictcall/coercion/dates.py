"""Dates in digits, the order of their parts, and the dates that a text holds."""

import contextlib
import functools
from datetime import date

import babel.dates
import regex

from strictcall.coercion.conventions import Conventions

# A year, which a text may leave out, a month and a day.
Day = tuple[int | None, int, int]

IN_DIGITS = regex.compile(
    r"(?<!\d[./:]?)(\d{4}|\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?!\d|[./:]\d)"
)
_ORDERS = ("mdy", "dmy", "ymd")
# With two digits, a year before these is in this century, and one after them in the last.
_EITHER_CENTURY = range(40, 70)
_WITHOUT_YEAR = regex.compile(r"(?<![\d./])(\d\d?)(?:/(\d\d?)(?![\d/])|\.(\d\d?)\.(?!\d))")
_EAST_ASIAN = regex.compile(r"(?:(\d{4}) ?[年년] ?)?(\d\d?) ?[月월] ?(\d\d?)")
_DAY, _MONTH = r"(?<!\d)(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?", r"(?P<month>\p{L}{3,}+)"
_YEAR = r"(?:\.?,?(?: de)?[ /-]?(?P<year>\d{4}|'?\d\d)(?![\d:]))?"
_NAMED = (
    regex.compile(rf"{_DAY}\.?(?: of| de)?[\s/-]?{_MONTH}{_YEAR}"),
    regex.compile(rf"(?<!\p{{L}}){_MONTH}\.?(?: the)?[\s/-]?{_DAY}(?!\d){_YEAR}"),
)


def readings(found: regex.Match[str], conventions: Conventions) -> list[date]:
    """Of a match of `IN_DIGITS`. There are several if nothing settles the order."""
    by_order = _by_order(found)
    orders = set(by_order)
    if conventions.cldr:
        orders = orders & {_order_of(conventions.cldr)} or orders
    if found[2] == ".":
        orders = orders & {"dmy"} or orders
    if found[2] == "/" and not conventions.once(_is_east_asian):
        orders = orders - {"ymd"} or orders
    if len(orders) > 1:
        orders = orders & conventions.once(_orders_in_use) or orders
    return list(dict.fromkeys(it for name in by_order if name in orders for it in by_order[name]))


def misread(written: str, conventions: Conventions) -> date | None:
    """The conversation's date that gives the ISO date `written` only if read in another order."""
    meant = conventions.once(_meanings).get(written, set())
    return next(iter(meant)) if len(meant) == 1 and str(*meant) != written else None


def centuries(year: int) -> list[int]:
    """The years that two digits may stand for."""
    if year in _EITHER_CENTURY:
        return [1900 + year, 2000 + year]
    return [year + (2000 if year < _EITHER_CENTURY.start else 1900)]


def mentioned(conventions: Conventions) -> set[Day]:
    return days_in(conventions.text, conventions)


def days_in(text: str, conventions: Conventions) -> set[Day]:
    """Whatever a date in the text may stand for."""
    dates = [it for found in IN_DIGITS.finditer(text) for it in _by_order(found).values()]
    days: set[Day] = {(it.year, it.month, it.day) for some in dates for it in some}
    for first, *others in _WITHOUT_YEAR.findall(text):
        second = "".join(others)
        days |= {(None, int(first), int(second)), (None, int(second), int(first))}
    return days | _named_days(text, conventions)


def _named_days(text: str, conventions: Conventions) -> set[Day]:
    """The dates whose month is marked as one, so that their order is in no doubt."""
    days: set[Day] = {
        (int(year) if year else None, int(month), int(day))
        for year, month, day in _EAST_ASIAN.findall(text)
    }
    months, folded = _months(conventions.languages), text.casefold()
    for found in (it for pattern in _NAMED for it in pattern.finditer(folded, overlapped=True)):
        if month := months.get(found["month"]):
            year = (found["year"] or "").lstrip("'")
            # Two digits after a date may as well be an hour.
            years = [int(year)] if len(year) == 4 else [None]
            days.update((it, month, int(found["day"])) for it in years)
    return days


def _by_order(found: regex.Match[str]) -> dict[str, list[date]]:
    dates: dict[str, list[date]] = {}
    for order in _ORDERS:
        part = dict(zip(order, found.group(1, 3, 4), strict=True))
        if len(part["y"]) > 1 and len(part["m"]) < 3 and len(part["d"]) < 3:
            year = int(part["y"])
            for whole in centuries(year) if len(part["y"]) == 2 else [year]:
                with contextlib.suppress(ValueError):
                    day = date(whole, int(part["m"]), int(part["d"]))
                    dates.setdefault(order, []).append(day)
    return dates


def _meanings(conventions: Conventions) -> dict[str, set[date]]:
    """For each way to read one of the conversation's dates, what those dates do stand for."""
    meanings: dict[str, set[date]] = {}
    named = _named_days(conventions.text, conventions)
    for found in IN_DIGITS.finditer(conventions.text):
        for day in (it for some in _by_order(found).values() for it in some):
            is_named = not named.isdisjoint((it, day.month, day.day) for it in (day.year, None))
            meant = [day] if is_named else readings(found, conventions)
            meanings.setdefault(day.isoformat(), set()).update(meant)
    return meanings


def _order_of(locale: babel.Locale) -> str:
    pattern = babel.dates.get_date_format("short", locale).pattern
    return "".join(dict.fromkeys(regex.findall("[ymd]", pattern.lower())))


def _is_east_asian(conventions: Conventions) -> bool:
    """Elsewhere, nobody begins a date with two digits of the year and a slash."""
    return bool(regex.search(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]", conventions.text))


def _orders_in_use(conventions: Conventions) -> set[str]:
    """Those in which every date of the conversation is one."""
    orders = set(_ORDERS)
    for found in IN_DIGITS.finditer(conventions.text):
        # ISO's order is used beside any other, and "20-12-45" may be a code.
        if len(found[1]) < 4 and (len(found[4]) == 4 or found[2] == "/"):
            orders &= set(_by_order(found)) or orders
    return orders


@functools.lru_cache(16)
def _months(languages: tuple[str, ...]) -> dict[str, int]:
    return {"sept": 9} | {
        name.casefold().removesuffix("."): month
        for language in reversed(languages)
        for width in ("abbreviated", "wide")
        for context in ("format", "stand-alone")
        for month, name in babel.dates.get_month_names(width, context, language).items()
    }
