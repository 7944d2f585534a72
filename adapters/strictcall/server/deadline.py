"""Ends all work for one request, on the event loop and on threads."""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, TypeVar

from strictcall import cancellation
from strictcall.cancellation import on_thread
from strictcall.errors import RequestTimeoutError

_Result = TypeVar("_Result")


class Deadline:
    def __init__(self, began: float) -> None:
        self._began = began
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Timeout | None = None
        self._cause: Exception | None = None
        self._helpers: list[asyncio.Task[None]] = []
        self._threads: list[asyncio.Future[Any]] = []

    @contextlib.asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Raises what `end` is given. Once it is left, threads stop at their next checkpoint."""
        stop, timer = threading.Event(), asyncio.timeout(None)
        try:
            with cancellation.limited(stop):
                async with timer as self._timer:
                    yield
        except TimeoutError:
            if self._cause and timer.expired():
                raise self._cause from None
            raise
        finally:
            self._timer = None
            stop.set()
            for task in self._helpers:
                task.cancel()

    def end(self, cause: Exception) -> None:
        if self._timer and not self._cause:
            self._cause = cause
            self._timer.reschedule(self._loop.time())

    def end_after(self, timeout: float) -> None:
        """The time counts from the request's arrival."""

        async def wait() -> None:
            await asyncio.sleep(self._began + timeout - time.monotonic())
            self.end(RequestTimeoutError(f"No whole reply came within timeout={timeout} s."))

        self.start(wait())

    def start(self, helper: Coroutine[Any, Any, None]) -> None:
        """Runs a task beside the request, for as long as that lasts."""
        self._helpers.append(asyncio.create_task(helper))

    async def run(self, work: Callable[[], _Result], executor: Executor | None = None) -> _Result:
        """Runs `work` on a thread."""

        def checked() -> _Result:
            cancellation.check()
            return work()

        running: asyncio.Future[_Result]
        if executor:
            running = self._loop.run_in_executor(executor, contextvars.copy_context().run, checked)
        else:
            running = asyncio.ensure_future(on_thread(checked))
        self._threads.append(running)
        return await asyncio.shield(running)

    async def wait_for_threads(self) -> None:
        await asyncio.gather(*self._threads, return_exceptions=True)
