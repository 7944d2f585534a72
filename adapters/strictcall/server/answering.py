"""Waits for an endpoint's work, and sends the response."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from strictcall.driver import Task, arun_all, astream_all
from strictcall.messages import Event, Reply
from strictcall.server.deadline import Deadline
from strictcall.server.errors import error_event, error_response, failure_of
from strictcall.server.event_stream import EventStream, encode_events
from strictcall.server.json_response import JsonResponse
from strictcall.server.records import record_of
from strictcall.server.work import Decisions, Queued, Stream, Whole, Work
from strictcall.wire.fields import Json

_MAX_WARNINGS = 32
_T = TypeVar("_T")


class Answer:
    def __init__(self, request: Request, send: Send, deadline: Deadline) -> None:
        self._request = request
        self._send = send
        self._deadline = deadline
        self._record = record_of(request.scope)
        self._seen: set[str] = set()
        self._untold: list[str] = []
        self._events = EventStream(send)
        self._stream: Stream | None = None
        self._response: Response | None = None

    def add_warning(self, message: str) -> None:
        if message not in self._seen and len(self._seen) < _MAX_WARNINGS:
            self._seen.add(message)
            self._untold.append(message)
            self._record.warnings += 1

    def keep_alive(self) -> None:
        """For a stream. Until the first ping, a refusal still gets its status."""
        self._deadline.start(self._events.keep_alive(self._ping))

    async def complete(self, work: Work, at_once: int) -> None:
        """Runs up to `at_once` tasks together. A stream's events are sent as they come."""
        run = self._deadline.run
        match work:
            case Stream():
                await self._write_events(work, at_once)
            case Whole(tasks, write):
                replies = await _run_in_groups(tasks, at_once)
                for reply in replies:
                    self._record.note_reply(reply)
                self._response = await run(lambda: self._json(write(*replies)))
            case Decisions(questions, respond):
                decisions = await _run_in_groups(questions, at_once)
                self._response = await run(lambda: self._json(respond(decisions)))
            case Queued(executor, score):
                self._response = await run(lambda: self._json(score()), executor)
            case _:
                self._response = await run(lambda: self._json(work))

    async def fail(self, error: Exception) -> None:
        failure = failure_of(error)
        self._record.note_failure(failure)
        if not self._events.begun:
            self._response = error_response(self._request, failure)
        elif self._stream:
            await self._events.write(encode_events(self._stream.fail(failure), self._stream.named))
        else:
            await self._events.write(encode_events([error_event(self._request, failure)], True))

    async def finish(self) -> None:
        if self._response:
            await self._response(self._request.scope, self._request.receive, self._send)
        else:
            done = self._stream and not self._stream.named
            await self._events.write("data: [DONE]\n\n" if done else "", last=True)

    def _json(self, body: Json) -> Response:
        return JsonResponse(self._with_warnings(body))

    def _with_warnings(self, body: Json) -> Json:
        untold, self._untold = self._untold, []
        return body | {"warnings": untold} if untold else body

    def _ping(self) -> str:
        return self._encode(self._stream, self._stream.ping()) if self._stream else ""

    def _encode(self, work: Stream, chunks: list[Json]) -> str:
        return encode_events([self._with_warnings(chunk) for chunk in chunks], work.named)

    async def _write_events(self, work: Stream, at_once: int) -> None:
        def write(first: int, event: Event, index: int) -> list[str]:
            self._record.note_token()
            if isinstance(event, Reply):
                self._record.note_reply(event)
            chunks = work.write(event, first + index)
            return [self._encode(work, chunks)] if chunks else []

        self._stream = work
        await self._events.write(self._ping())
        for first, group in _groups(work.tasks, at_once):
            texts = astream_all(group, functools.partial(write, first))
            async with contextlib.aclosing(texts):
                async for text in texts:
                    await self._events.write(text)


async def _run_in_groups(tasks: Sequence[Task[_T]], size: int) -> list[_T]:
    results: list[_T] = []
    for _, group in _groups(tasks, size):
        results += await arun_all(group)
    return results


def _groups(tasks: Sequence[Task[_T]], size: int) -> Iterator[tuple[int, Sequence[Task[_T]]]]:
    """Each with the index of its first task."""
    return ((first, tasks[first : first + size]) for first in range(0, len(tasks), size))
