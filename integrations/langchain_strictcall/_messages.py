"""LangChain's messages to OpenAI's dicts."""

from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from strictcall import InvalidRequestError

Json = dict[str, Any]

_ROLES = {
    AIMessage: "assistant",
    FunctionMessage: "function",
    HumanMessage: "user",
    SystemMessage: "system",
    ToolMessage: "tool",
}
# An AIMessage repeats these blocks in its `tool_calls`.
_CALL_BLOCKS = ("function_call", "invalid_tool_call", "tool_call", "tool_call_chunk", "tool_use")
_REASONING_BLOCKS = ("reasoning", "redacted_thinking", "thinking")


def to_openai(messages: Iterable[BaseMessage]) -> list[Json]:
    return [turn for message in messages for turn in _turns(message)]


def _turns(message: BaseMessage) -> Iterator[Json]:
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": it} if isinstance(it, str) else it for it in content]
    # Anthropic's form puts tool results in the user's turn.
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        call_id = result.get("tool_use_id")
        yield {"role": "tool", "tool_call_id": call_id, "content": result.get("content")}
    if results and len(results) == len(blocks):
        return
    turn: Json = {
        "role": _role(message),
        "name": message.name,
        "tool_call_id": getattr(message, "tool_call_id", None),
        "content": [
            {**block, "type": "text"} if _is_plain_text(block) else block
            for block in blocks
            if block.get("type") not in (*_CALL_BLOCKS, *_REASONING_BLOCKS, "tool_result")
        ],
    }
    yield turn | _assistant_fields(message, blocks) if isinstance(message, AIMessage) else turn


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    for kind, role in _ROLES.items():
        if isinstance(message, kind):
            return role
    raise InvalidRequestError(f"A {type(message).__name__} cannot be sent to a model.")


def _is_plain_text(block: Json) -> bool:
    return block.get("type") == "text-plain" and "text" in block


def _assistant_fields(message: AIMessage, blocks: list[Json]) -> Json:
    calls = [_call(call["id"], call["name"], call["args"]) for call in message.tool_calls] or [
        _call(block.get("id"), block.get("name"), block.get("input") or block.get("args"))
        for block in blocks
        if block.get("type") in ("tool_call", "tool_use")
    ]
    # Another model's broken call keeps its place, so that the error sent back for it has one.
    calls += [_call(it["id"], it["name"], {}) for it in message.invalid_tool_calls if it["name"]]
    thoughts = (
        block.get("reasoning") or block.get("thinking") or ""
        for block in blocks
        if block.get("type") in _REASONING_BLOCKS
    )
    extra = message.additional_kwargs
    return {
        "tool_calls": calls,
        "function_call": extra.get("function_call"),
        "reasoning_content": "".join(thoughts) or extra.get("reasoning_content"),
    }


def _call(call_id: str | None, name: str | None, arguments: Any) -> Json:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}
