"""Runs a task, and gives its events and reply to LangChain as chunks, callbacks and messages."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    ChatResult,
    GenerationChunk,
    LLMResult,
)
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from langchain_strictcall import _multi_functions
from langchain_strictcall._errors import standard_errors
from strictcall import exact_json
from strictcall.driver import Task, arun_all, run_all
from strictcall.messages import ArgumentsDelta, CallStart, Event, ReasoningDelta, Reply, TextDelta
from strictcall.schema import with_quotes
from strictcall.wire.openai_chat.response import logprobs_dict

Json = dict[str, Any]
CallStyle = Literal["tools", "function", "multi_functions"]

Chunk = TypeVar("Chunk", ChatGenerationChunk, GenerationChunk)
_DEAF = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def reply_info(reply: Reply, model_name: str) -> Json:
    info: Json = {
        "model_name": model_name,
        "finish_reason": reply.finish_reason,
        "token_usage": reply.usage.as_dict(),
        "timings": dict(vars(reply.timings)),
        **reply.notes(),
    }
    if reply.logprobs is not None:
        info["logprobs"] = logprobs_dict(reply.logprobs)
    return info


def total_usage(infos: list[Json], model_name: str) -> Json:
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage = {name: sum(info["token_usage"][name] for info in infos) for name in counts}
    return {"token_usage": usage, "model_name": model_name}


@dataclass(frozen=True)
class Writer:
    """Writes the reply to one request, whole or in chunks that merge into the same."""

    model_name: str
    style: CallStyle
    # The request named a class as its `response_format`, as ChatOpenAI allows.
    with_parsed: bool
    # With output_version="v1": the index of each block so far. LangChain would number text and
    # calls apart, and then merge two blocks that have the same number.
    with_blocks: bool
    _blocks: dict[str | int, int] = field(default_factory=dict)

    def result(self, reply: Reply) -> ChatResult:
        extra, calls = self._last_extra(reply), []
        if reply.reasoning:
            extra["reasoning_content"] = reply.reasoning
        for call in reply.tool_calls:
            if self.style == "tools":
                arguments = exact_json.plain(exact_json.loads(call.arguments))
                calls.append(tool_call(name=call.name, args=arguments, id=call.id))
            elif self.style == "function":
                extra["function_call"] = {"name": call.name, "arguments": call.arguments}
        message = AIMessage(
            reply.text, additional_kwargs=extra, tool_calls=calls, usage_metadata=_usage(reply)
        )
        info = self._info(reply)
        return ChatResult(
            generations=[ChatGeneration(message=message, generation_info=info)],
            llm_output={name: info[name] for name in ("token_usage", "model_name")},
        )

    def chunk(self, event: Event) -> ChatGenerationChunk | None:
        match event:
            case TextDelta():
                return self._chunk("text", {"type": "text", "text": event.text}, event.text)
            case ReasoningDelta():
                block = {"type": "reasoning", "reasoning": event.text}
                extra = {"reasoning_content": event.text}
                return self._chunk("reasoning", block, additional_kwargs=extra)
            case CallStart():
                return self._call_chunk(event.index, "", event.name, event.id)
            case ArgumentsDelta():
                return self._call_chunk(event.index, event.text)
            case Reply():
                last = AIMessageChunk(
                    content="",
                    additional_kwargs=self._last_extra(event),
                    usage_metadata=_usage(event),
                    chunk_position="last",
                )
                return ChatGenerationChunk(message=last, generation_info=self._info(event))
        return None

    def _call_chunk(
        self, index: int, arguments: str, name: str | None = None, call_id: str | None = None
    ) -> ChatGenerationChunk | None:
        if self.style == "tools":
            part = tool_call_chunk(name=name, args=arguments, id=call_id, index=index)
            return self._chunk(index, dict(part), tool_call_chunks=[part])
        if self.style == "function":
            call = {"name": name or "", "arguments": arguments}
            message = AIMessageChunk(content="", additional_kwargs={"function_call": call})
            return ChatGenerationChunk(message=message)
        return None

    def _chunk(
        self, key: str | int, block: Json, text: str = "", **fields: Any
    ) -> ChatGenerationChunk:
        if not self.with_blocks:
            return ChatGenerationChunk(message=AIMessageChunk(content=text, **fields))
        index = self._blocks.setdefault(key, len(self._blocks))
        message = AIMessageChunk(
            content=[block | {"index": index}], response_metadata={"output_version": "v1"}, **fields
        )
        return ChatGenerationChunk(message=message)

    def _last_extra(self, reply: Reply) -> Json:
        if self.style == "multi_functions" and reply.tool_calls:
            return {"function_call": _multi_functions.pack(reply.tool_calls)}
        return {"parsed": reply.value} if self.with_parsed and not reply.tool_calls else {}

    def _info(self, reply: Reply) -> Json:
        info = reply_info(reply, self.model_name) | {"model_provider": "strictcall"}
        if reply.finish_reason != "tool_calls":
            return info | {"normalized_finish_reason": reply.finish_reason}
        reason = "tool_calls" if self.style == "tools" else "function_call"
        return info | {"finish_reason": reason, "normalized_finish_reason": "tool_call"}


def place_quotes(result: LLMResult) -> LLMResult:
    """Gives calls their `Quote` values, which merged chunks and stored replies have lost."""
    for generation in itertools.chain.from_iterable(result.generations):
        message: Any = getattr(generation, "message", None)
        if quotes := message.response_metadata.get("quotes"):
            for index, call in enumerate(message.tool_calls):
                with_quotes(call["args"], quotes, index)
    return result


def _usage(reply: Reply) -> UsageMetadata:
    return {
        "input_tokens": reply.usage.prompt_tokens,
        "output_tokens": reply.usage.completion_tokens,
        "total_tokens": reply.usage.total_tokens,
        "input_token_details": {"cache_read": reply.usage.cached_tokens},
        "output_token_details": {"reasoning": reply.usage.reasoning_tokens},
    }


@dataclass(frozen=True)
class ChunkedTask(Generic[Chunk]):
    task: Task[Reply]
    to_chunk: Callable[[Event], Chunk | None]
    # The events to show in place of one.
    rewrite: Callable[[Event], list[Event]] = lambda event: [event]

    def chunks(self) -> Generator[Chunk]:
        with standard_errors():
            yield from self.task.stream(self._converted)

    async def async_chunks(self) -> AsyncGenerator[Chunk]:
        with standard_errors():
            async with contextlib.aclosing(self.task.astream(self._converted)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def reply(self, run_manager: Any) -> Reply:
        with standard_errors():
            if not self.reports_tokens(run_manager):
                return self.task.run()
            with contextlib.closing(self.task.stream(lambda event: [event])) as events:
                for event in events:
                    for chunk in self._converted(event):
                        run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        assert isinstance(event, Reply)
        return event

    async def async_reply(self, run_manager: Any) -> Reply:
        with standard_errors():
            if not self.reports_tokens(run_manager):
                return await self.task.arun()
            async with contextlib.aclosing(self.task.astream(lambda event: [event])) as events:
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
        request = self.task.request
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


def all_replies(runs: Sequence[ChunkedTask[Chunk]], run_manager: Any) -> list[Reply]:
    if any(run.reports_tokens(run_manager) for run in runs):
        return [run.reply(run_manager) for run in runs]
    with standard_errors():
        return run_all([run.task for run in runs])


async def async_all_replies(runs: Sequence[ChunkedTask[Chunk]], run_manager: Any) -> list[Reply]:
    if any(run.reports_tokens(run_manager) for run in runs):
        return [await run.async_reply(run_manager) for run in runs]
    with standard_errors():
        return await arun_all([run.task for run in runs])
