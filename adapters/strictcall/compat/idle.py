"""Ollama's `keep_alive`: how long a model that is not in use stays loaded."""

import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from strictcall.errors import InvalidRequestError

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|$)"
# The steps of one call must not each load the model again.
_SHORTEST = 1.0


def idle_seconds(keep_alive: Any) -> float | None:
    """Takes seconds, or a duration such as "1h30m". A negative one means for ever, as does None."""
    if isinstance(keep_alive, str) and re.fullmatch(f"-?(?:{_PART})+", keep_alive):
        total = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, keep_alive))
        keep_alive = -total if keep_alive.startswith("-") else total
    if not isinstance(keep_alive, int | float | None):
        raise InvalidRequestError(
            f"keep_alive must be seconds or a duration such as '5m', not {keep_alive!r:.80}."
        )
    if keep_alive is None or not 0 <= keep_alive < threading.TIMEOUT_MAX:
        return None
    return max(keep_alive, _SHORTEST)


class IdleTimer:
    """Calls a method whenever its object has not been used for `seconds`, until it is cancelled."""

    def __init__(self, seconds: float, method: Callable[[], None]) -> None:
        self._seconds = seconds
        self._over = over = threading.Event()
        self._method = weakref.WeakMethod(method, lambda _: over.set())
        self.touch()
        threading.Thread(target=self._wait, name="strictcall-keep-alive", daemon=True).start()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._used + self._seconds

    def touch(self) -> None:
        """Starts the time again."""
        self._used = time.monotonic()

    def cancel(self) -> None:
        """The method will not be called again."""
        self._over.set()

    def _wait(self) -> None:
        while not self._over.wait(self._used + self._seconds - time.monotonic()):
            if self.is_due and (method := self._method()):
                method()
                del method  # It would keep its object alive during the next wait.
