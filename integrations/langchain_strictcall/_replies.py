"""Our events and replies to LangChain's messages."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult

from langchain_strictcall import _multi_functions
from strictcall.compat import (
    ArgumentsDelta,
    CallStart,
    Event,
    ReasoningDelta,
    Reply,
    TextDelta,
    exact_json,
    logprobs_dict,
    notes_of,
    usage_dict,
    with_quotes,
)

Json = dict[str, Any]
CallStyle = Literal["tools", "function", "multi_functions"]


def reply_info(reply: Reply, model_name: str) -> Json:
    info: Json = {
        "model_name": model_name,
        "finish_reason": reply.finish_reason,
        "token_usage": usage_dict(reply.usage),
        "timings": dict(vars(reply.timings)),
        **notes_of(reply),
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
