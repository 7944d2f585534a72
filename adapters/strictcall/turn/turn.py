"""A prepared request, as its caller sees it. Work starts when the caller begins to wait."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from typing import TypeVar

from strictcall.messages import Event, Reply
from strictcall.turn import cutoff, waiting
from strictcall.turn.conflicts import policy
from strictcall.turn.generation import Generation

_Item = TypeVar("_Item")


class Turn:
    """Use one of its four ways to wait, once. Closing a stream cancels the work."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.request = generation.request
        self.prompt_tokens = generation.prompt_tokens

    def reply(self) -> Reply:
        *_, last = waiting.events(self.generation, streaming=False)
        return self.announce(last)

    async def areply(self) -> Reply:
        *_, last = [it async for it in waiting.async_events(self.generation, streaming=False)]
        return self.announce(last)

    def events(self, convert: Callable[[Event], Iterable[_Item]]) -> Generator[_Item]:
        with contextlib.closing(waiting.events(self.generation, streaming=True)) as events:
            for event in events:
                yield from convert(self.announce(event) if isinstance(event, Reply) else event)

    async def aevents(self, convert: Callable[[Event], Iterable[_Item]]) -> AsyncGenerator[_Item]:
        stream = waiting.async_events(self.generation, streaming=True)
        async with contextlib.aclosing(stream) as events:
            async for event in events:
                for item in convert(self.announce(event) if isinstance(event, Reply) else event):
                    yield item

    def announce(self, reply: Event) -> Reply:
        """Gives the reply's warnings. Here, they point at the caller's line."""
        assert isinstance(reply, Reply)
        cutoff.tell_if_shortened(reply.shortened, self.request.delivery)
        policy.announce(self.request.options.on_conflict, reply.conflicts, reply.tool_calls)
        return reply
