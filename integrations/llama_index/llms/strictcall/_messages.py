"""LlamaIndex's messages to OpenAI's dicts, and events to its cumulative responses."""

import dataclasses
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    TextBlock,
    ToolCallBlock,
)

from strictcall.messages import CallEnd, Event, Reply, TextDelta, ToolCall
from strictcall.openai.response import call_dict, usage_dict


def to_openai(message: ChatMessage) -> dict[str, Any]:
    calls = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    return {
        "role": message.role.value,
        "content": [
            {"type": block.block_type, "text": block.text if isinstance(block, TextBlock) else ""}
            for block in message.blocks
            if not isinstance(block, ToolCallBlock)
        ],
        "tool_calls": [
            {
                "id": call.tool_call_id,
                "function": {"name": call.tool_name, "arguments": call.tool_kwargs},
            }
            for call in calls
        ],
        "tool_call_id": message.additional_kwargs.get("tool_call_id"),
    }


def to_completion(response: ChatResponse) -> CompletionResponse:
    text = response.message.content or ""
    return CompletionResponse(text=text, delta=response.delta, raw=response.raw)


class Responses:
    """Folds events into responses that each hold the whole message so far."""

    def __init__(self) -> None:
        self._text = ""
        self._calls: list[ToolCall] = []

    def add(self, event: Event) -> ChatResponse | None:
        delta, raw = "", {}
        match event:
            case TextDelta():
                delta = event.text
                self._text += delta
            case CallEnd():
                self._calls.append(event.call)
            case Reply():
                raw = {
                    "usage": usage_dict(event.usage),
                    "timings": dataclasses.asdict(event.timings),
                }
            case _:
                return None
        blocks = [
            ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.arguments)
            for call in self._calls
        ]
        message = ChatMessage(
            role="assistant",
            blocks=[TextBlock(text=self._text), *blocks],
            additional_kwargs={"tool_calls": list(map(call_dict, self._calls))} if blocks else {},
        )
        return ChatResponse(message=message, delta=delta, raw=raw)
