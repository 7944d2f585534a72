"""Runs a turn, with LangChain's errors."""

import contextlib
from collections.abc import AsyncGenerator, Generator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_strictcall._errors import standard_errors
from strictcall.messages import Event, Reply
from strictcall.turn import waiting
from strictcall.turn.turn import Turn
from strictcall.wrapping.described import Described


@dataclass(frozen=True)
class Run:
    turn: Turn
    # The keywords of the call.
    given: Mapping[str, Any]

    def events(self) -> Generator[Event]:
        with standard_errors(), contextlib.closing(waiting.events(self.turn)) as events:
            yield from map(self.checked, events)

    async def async_events(self) -> AsyncGenerator[Event]:
        with standard_errors():
            async with contextlib.aclosing(waiting.async_events(self.turn)) as events:
                async for event in events:
                    yield self.checked(event)

    def checked(self, event: Event) -> Event:
        """A chat may return a regex's text cut off, but `with_structured_output` may not."""
        cut = isinstance(event, Reply) and event.finish_reason == "length" and not event.tool_calls
        if cut and isinstance(self.given.get("response_format"), Described):
            raise self.turn.truncated()
        return event
