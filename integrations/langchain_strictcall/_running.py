"""Runs a turn, with LangChain's errors and token callbacks."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.outputs import ChatGenerationChunk, GenerationChunk
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from langchain_strictcall._errors import standard_errors
from strictcall.compat import Event, Reply, Turn, areplies, replies

Chunk = TypeVar("Chunk", ChatGenerationChunk, GenerationChunk)
_DEAF = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


@dataclass(frozen=True)
class Invocation(Generic[Chunk]):
    turn: Turn
    to_chunk: Callable[[Event], Chunk | None]
    # The events to show in place of one.
    rewrite: Callable[[Event], list[Event]] = lambda event: [event]

    def chunks(self) -> Generator[Chunk]:
        with standard_errors():
            yield from self.turn.events(self._converted)

    async def async_chunks(self) -> AsyncGenerator[Chunk]:
        with standard_errors():
            async with contextlib.aclosing(self.turn.aevents(self._converted)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def reply(self, run_manager: Any) -> Reply:
        with standard_errors():
            if not self.reports_tokens(run_manager):
                return self.turn.reply()
            with contextlib.closing(self.turn.events(lambda event: [event])) as events:
                for event in events:
                    for chunk in self._converted(event):
                        run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        assert isinstance(event, Reply)
        return event

    async def async_reply(self, run_manager: Any) -> Reply:
        with standard_errors():
            if not self.reports_tokens(run_manager):
                return await self.turn.areply()
            async with contextlib.aclosing(self.turn.aevents(lambda event: [event])) as events:
                async for event in events:
                    for chunk in self._converted(event):
                        await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        assert isinstance(event, Reply)
        return event

    def reports_tokens(self, run_manager: Any) -> bool:
        """Whether to send each token to the callbacks.

        Typed results and forced calls are not sent, because a failed check may replace tokens
        that a callback has already seen.
        """
        request = self.turn.request
        if run_manager is None or request.must_call or (request.output and request.output.typed):
            return False
        return any(
            type(handler).on_llm_new_token not in _DEAF
            for handler in run_manager.handlers
            if not isinstance(handler, BaseTracer | AsyncBaseTracer)
        )

    def _converted(self, event: Event) -> list[Chunk]:
        return [chunk for it in self.rewrite(event) if (chunk := self.to_chunk(it))]


# LangChain gives the tokens of all prompts to one listener, who must get them in turn.


def all_replies(runs: Sequence[Invocation[Chunk]], run_manager: Any) -> list[Reply]:
    if any(run.reports_tokens(run_manager) for run in runs):
        return [run.reply(run_manager) for run in runs]
    with standard_errors():
        return replies([run.turn for run in runs])


async def async_all_replies(runs: Sequence[Invocation[Chunk]], run_manager: Any) -> list[Reply]:
    if any(run.reports_tokens(run_manager) for run in runs):
        return [await run.async_reply(run_manager) for run in runs]
    with standard_errors():
        return await areplies([run.turn for run in runs])
