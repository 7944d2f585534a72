"""A response of server-sent events, which is never silent for long."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from starlette.types import Send

from strictcall.wire.fields import Json
from strictcall.wire.json_text import write_json

# Node's fetch gives up after 300 silent seconds, and many proxies after 60.
PING_SECONDS = 10.0
_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    # Or nginx holds the events back.
    (b"x-accel-buffering", b"no"),
)


class EventStream:
    def __init__(self, send: Send) -> None:
        self.begun = False
        self._send = send
        self._sending = asyncio.Lock()
        self._last_sent = time.monotonic()

    async def write(self, text: str, *, last: bool = False) -> None:
        """The first write sends the headers, even with no text."""
        async with self._sending:
            with contextlib.suppress(OSError):  # The client has left.
                if not self.begun:
                    start = {"status": 200, "headers": list(_HEADERS)}
                    await self._send({"type": "http.response.start", **start})
                    self.begun = True
                body = {"body": text.encode(), "more_body": not last}
                await self._send({"type": "http.response.body", **body})
            self._last_sent = time.monotonic()

    async def keep_alive(self, ping: Callable[[], str]) -> None:
        """Where `ping` gives no event, a comment is sent."""
        while True:
            silent = time.monotonic() - self._last_sent
            if silent < PING_SECONDS:
                await asyncio.sleep(PING_SECONDS - silent)
            else:
                await self.write(ping() or ": ping\n\n")


def encode_events(chunks: Sequence[Json], named: bool) -> str:
    return "".join(_encode(chunk, named) for chunk in chunks)


def _encode(chunk: Json, named: bool) -> str:
    name = f"event: {chunk['type']}\n" if named else ""
    return f"{name}data: {write_json(chunk)}\n\n"
