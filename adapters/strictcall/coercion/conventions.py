"""How a conversation writes dates and numbers."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import babel


@dataclass(frozen=True)
class Conventions:
    """The request's `locale` and `timezone`, and the texts that may settle what those do not."""

    locale: str | None = None
    timezone: str | None = None
    texts: Sequence[str] = ()

    @cached_property
    def text(self) -> str:
        return "\n".join(self.texts)


def check_locale(name: str) -> babel.Locale:
    """Takes `de-DE`, `de_DE` and `de`. Raises `ValueError`."""
    try:
        return babel.Locale.parse(name.replace("-", "_"))
    except (babel.UnknownLocaleError, ValueError):
        raise ValueError("it is no known locale, such as 'en-US' or 'de-DE'") from None


def check_timezone(name: str) -> zoneinfo.ZoneInfo:
    """Raises `ValueError`."""
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it is no IANA time zone, such as 'Europe/Berlin' or 'UTC'") from None
