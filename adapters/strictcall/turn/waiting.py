"""The ways to wait for turns: one or many on a thread, or one on an event loop."""

import asyncio
import contextlib
import functools
import queue
import time
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterable, Sequence
from typing import TypeVar

from strictcall.engine.job import Step
from strictcall.messages import Event, Reply
from strictcall.turn.turn import Turn

# A queued turn wakes this often to notice a closed model, and Ctrl-C on Windows.
_LONGEST_WAIT = 0.5
_Result = TypeVar("_Result")


def events(turn: Turn) -> Generator[Event]:
    """Work starts at the first read, and closing the iterator cancels it."""
    with contextlib.closing(_interleave([turn], streaming=True)) as stream:
        for _, event in stream:
            yield event


def reply(turn: Turn) -> Reply:
    return replies([turn])[0]


def replies(turns: Sequence[Turn]) -> list[Reply]:
    """The first failure cancels the other turns."""
    with contextlib.closing(_interleave(turns, streaming=False)) as stream:
        results = {turn: event for turn, event in stream if isinstance(event, Reply)}
    return [results[turn] for turn in turns]


async def async_events(turn: Turn, *, streaming: bool = True) -> AsyncGenerator[Event]:
    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[Step | Exception] = asyncio.Queue()

    def deliver(step: Step | Exception) -> None:
        try:
            loop.call_soon_threadsafe(inbox.put_nowait, step)
        except RuntimeError:  # The loop was closed with the stream still open.
            turn.cancel()

    try:
        turn.start(deliver, streaming=streaming)
        while not turn.done:
            step = None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_wait(turn)):
                    step = await inbox.get()
            for event in turn.feed(step):
                yield event
    finally:
        turn.cancel()


async def async_reply(turn: Turn) -> Reply:
    (result,) = [
        event async for event in async_events(turn, streaming=False) if isinstance(event, Reply)
    ]
    return result


async def gather(calls: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Like `asyncio.gather`, but the first failure cancels the other calls."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _interleave(turns: Sequence[Turn], *, streaming: bool) -> Generator[tuple[Turn, Event]]:
    inbox: queue.SimpleQueue[tuple[Turn, Step | Exception | None]] = queue.SimpleQueue()

    def deliver(turn: Turn, step: Step | Exception) -> None:
        inbox.put((turn, step))

    try:
        for turn in turns:
            turn.start(functools.partial(deliver, turn), streaming=streaming)
        for urgent in sorted(turns, key=lambda turn: turn.deadline):
            while not urgent.done:
                try:
                    turn, step = inbox.get(timeout=_wait(urgent))
                except queue.Empty:
                    turn, step = urgent, None
                if not turn.done:
                    yield from ((turn, event) for event in turn.feed(step))
    finally:
        for turn in turns:
            turn.cancel()


def _wait(turn: Turn) -> float:
    return min(_LONGEST_WAIT, max(0.0, turn.deadline - time.monotonic()))
