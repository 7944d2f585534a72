"""Lets the long work for a request end early, give way to others, and keep off the event loop."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

from strictcall.errors import GenerationError, RequestTimeoutError

# Seconds. Most requests are prepared before the first pause.
_FIRST_PAUSE = 0.01
_SLICE = 0.0005
# The loop's own pool has a few threads, which a few slow requests would use up.
_THREADS = ThreadPoolExecutor(256, "strictcall-caller")
_T = TypeVar("_T")


@dataclass
class _Limits:
    stops: tuple[threading.Event, ...] = ()
    timeout: float | None = None
    deadline: float = math.inf
    next_pause: float = math.inf


_limits: ContextVar[_Limits | None] = ContextVar("limits", default=None)


@contextlib.contextmanager
def limited(
    stop: threading.Event | None = None, timeout: float | None = None, since: float | None = None
) -> Iterator[None]:
    """Within it, `checkpoint` raises once `stop` is set or `timeout` has passed. They nest."""
    now, outer = time.monotonic(), _limits.get() or _Limits()
    stops = (*outer.stops, stop) if stop else outer.stops
    limits = _Limits(stops, outer.timeout, outer.deadline, now + _FIRST_PAUSE)
    if timeout and (deadline := (since or now) + timeout) < outer.deadline:
        limits.timeout, limits.deadline = timeout, deadline
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


def check() -> None:
    """Raises if the work is to end."""
    limits = _limits.get() or _Limits()
    if any(stop.is_set() for stop in limits.stops):
        raise GenerationError("The request was cancelled while it was being prepared.")
    if time.monotonic() >= limits.deadline:
        raise RequestTimeoutError(
            f"The request was still being prepared after timeout={limits.timeout} s."
        )


def checkpoint() -> None:
    """For each round of a loop whose length the request decides."""
    limits = _limits.get()
    if limits is None or time.monotonic() < limits.next_pause:
        return
    check()
    # Otherwise the worker and the event loop wait 5 ms for the GIL after each native call.
    time.sleep(0)
    limits.next_pause = time.monotonic() + _SLICE


def start_thread(work: Callable[[], _T]) -> Future[_T]:
    return _THREADS.submit(copy_context().run, work)


async def on_thread(work: Callable[[], _T]) -> _T:
    """For what may be slow. If the caller is cancelled, it ends at its next checkpoint."""
    stop = threading.Event()

    def stoppable() -> _T:
        with limited(stop):
            return work()

    try:
        return await asyncio.wrap_future(start_thread(stoppable))
    finally:
        stop.set()
