"""How a conversation writes dates and numbers."""

import zoneinfo
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

import babel

_T = TypeVar("_T")
# Understood whatever the locale. Each one makes a text that is no date slower to refuse.
_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ja")


@dataclass(frozen=True)
class Conventions:
    """The request's `locale` and `timezone`, and the texts that may settle what those do not."""

    locale: str | None = None
    timezone: str | None = None
    texts: Sequence[str] = ()
    _learned: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def text(self) -> str:
        return "\n".join(self.texts)

    @cached_property
    def prose(self) -> str:
        """Without the texts that are JSON, which has one way to write a number everywhere."""
        ends = ("{}", "[]")
        texts = (text.strip() for text in self.texts)
        return "\n".join(text for text in texts if text[:1] + text[-1:] not in ends)

    @cached_property
    def cldr(self) -> babel.Locale | None:
        return None if self.locale is None else check_locale(self.locale)

    @cached_property
    def languages(self) -> tuple[str, ...]:
        """The locale's own comes first."""
        own = (self.cldr.language,) if self.cldr else ()
        return tuple(dict.fromkeys((*own, *_LANGUAGES)))

    def once(self, learn: Callable[["Conventions"], _T]) -> _T:
        """What `learn` finds in the texts, which are read when it is first needed."""
        if learn not in self._learned:
            self._learned[learn] = learn(self)
        return cast(_T, self._learned[learn])


def check_locale(name: str) -> babel.Locale:
    """Takes `de-DE`, `de_DE` and `de`. Raises `ValueError`."""
    try:
        return babel.Locale.parse(name.replace("-", "_"))
    except (babel.UnknownLocaleError, ValueError, OSError):
        raise ValueError("it is no known locale, such as 'en-US' or 'de-DE'") from None


def check_timezone(name: str) -> zoneinfo.ZoneInfo:
    """Raises `ValueError`."""
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it is no IANA time zone, such as 'Europe/Berlin' or 'UTC'") from None
