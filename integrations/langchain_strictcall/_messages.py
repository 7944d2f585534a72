"""LangChain's messages to OpenAI's dicts, and events to message chunks."""

import dataclasses
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.tool import tool_call_chunk

from strictcall.messages import ArgumentsDelta, CallStart, Event, Reply, TextDelta
from strictcall.openai.response import logprobs_dict


def to_openai(messages: list[BaseMessage]) -> list[dict[str, Any]]:
    return convert_to_openai_messages(messages)


def to_chunk(event: Event, model_name: str) -> AIMessageChunk | None:
    match event:
        case TextDelta():
            return AIMessageChunk(content=event.text)
        case CallStart():
            call = tool_call_chunk(name=event.name, id=event.id, args="", index=event.index)
            return AIMessageChunk(content="", tool_call_chunks=[call])
        case ArgumentsDelta():
            call = tool_call_chunk(args=event.text, index=event.index)
            return AIMessageChunk(content="", tool_call_chunks=[call])
        case Reply():
            return _last_chunk(event, model_name)
    return None


def _last_chunk(reply: Reply, model_name: str) -> AIMessageChunk:
    metadata = {
        "model_name": model_name,
        "finish_reason": reply.finish_reason,
        "timings": dataclasses.asdict(reply.timings),
    }
    if reply.logprobs is not None:
        metadata["logprobs"] = logprobs_dict(reply.logprobs)
    return AIMessageChunk(
        content="",
        response_metadata=metadata,
        usage_metadata={
            "input_tokens": reply.usage.prompt_tokens,
            "output_tokens": reply.usage.completion_tokens,
            "total_tokens": reply.usage.total_tokens,
            "input_token_details": {"cache_read": reply.usage.cached_tokens},
        },
        chunk_position="last",
    )
