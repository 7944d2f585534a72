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
    HumanMessage: "user",
    AIMessage: "assistant",
    ToolMessage: "tool",
    SystemMessage: "system",
    FunctionMessage: "function",
}
_WHOLE_CALLS = ("function_call", "tool_call", "tool_use")
# An AIMessage repeats these blocks in its `tool_calls` and `invalid_tool_calls`.
_CALL_BLOCKS = (*_WHOLE_CALLS, "input_json_delta", "invalid_tool_call", "tool_call_chunk")
_REASONING_BLOCKS = ("reasoning", "redacted_thinking", "thinking")


def to_openai(messages: Iterable[BaseMessage]) -> list[Json]:
    return [turn for message in messages for turn in _turns(message)]


def without_linked_images(turn: Json) -> Json:
    def is_linked(part: Json) -> bool:
        match part:
            case {"image_url": str(url) | {"url": str(url)}} | {"type": "image", "url": str(url)}:
                return not url.startswith("data:")
        return False

    return turn | {"content": [part for part in turn["content"] if not is_linked(part)]}


def _turns(message: BaseMessage) -> Iterator[Json]:
    role, blocks = _role(message), _blocks(message.content)
    turn: Json = {"role": role, "name": message.name}
    if role in ("tool", "function"):
        # Each block of a result is an item of its own: joined, 41 and 73 would read as 4173.
        call_id = getattr(message, "tool_call_id", None)
        yield turn | {"tool_call_id": call_id, "content": list(map(_part, blocks))}
    elif role == "assistant":
        said = (it for it in blocks if it.get("type") not in (*_CALL_BLOCKS, *_REASONING_BLOCKS))
        yield turn | {"content": _joined(said)} | _assistant_fields(message, blocks)
    else:
        # Anthropic's form puts tool results in the user's turn.
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            parts = list(map(_part, _blocks(result.get("content") or "")))
            yield {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": parts}
        rest = [block for block in blocks if block.get("type") != "tool_result"]
        if rest or not results:
            yield turn | {"content": _joined(rest)}


def _role(message: BaseMessage) -> str:
    for kind, role in _ROLES.items():
        if isinstance(message, kind):
            return role
    if isinstance(message, ChatMessage):
        return message.role
    raise InvalidRequestError(f"A {type(message).__name__} cannot be sent to a model.")


def _blocks(content: Any) -> list[Json]:
    def block(item: Any) -> Json:
        match item:
            case str():
                return {"type": "text", "text": item}
            case {"type": "non_standard", "value": dict() as inner}:
                return inner
            case dict():
                return item
        return {"type": "json", "json": item}

    return list(map(block, content if isinstance(content, list) else [content]))


def _joined(blocks: Iterable[Json]) -> list[Json]:
    """Text blocks are pieces of one text, as in a message's own `.text`."""
    parts: list[Json | list[str]] = []
    for block in blocks:
        if block.get("type") != "text" or not isinstance(block.get("text"), str):
            parts.append(_part(block))
        elif parts and isinstance(parts[-1], list):
            parts[-1].append(block["text"])
        else:
            parts.append([block["text"]])
    return [{"type": "text", "text": "".join(it)} if isinstance(it, list) else it for it in parts]


def _part(block: Json) -> Json:
    """The core reads all the other kinds as they are."""
    match block:
        # Ollama's class takes bare base64 here.
        case {"type": "image_url", "image_url": str(data) | {"url": str(data)}} if ":" not in data:
            return {"type": "image", "base64": data}
        case {"type": "file", "mime_type": str(kind)} if kind.startswith("image/"):
            return block | {"type": "image"}
        case {"type": "custom_tool_call_output" | "server_tool_result", "output": output}:
            kind = "text" if isinstance(output, str) else "json"
            return {"type": kind, kind: output}
        case {"type": "server_tool_call" | "server_tool_call_chunk"}:
            return {"type": "json", "json": {key: block.get(key) for key in ("name", "args")}}
    return block


def _assistant_fields(message: BaseMessage, blocks: list[Json]) -> Json:
    made = getattr(message, "tool_calls", None)
    calls = list(map(_call, made or (it for it in blocks if it.get("type") in _WHOLE_CALLS)))
    # Another model's broken call keeps its place, so that the error sent back for it has one.
    known = {call["id"] for call in calls}
    broken = getattr(message, "invalid_tool_calls", ())
    calls += [_call(it) for it in broken if it["id"] is None or it["id"] not in known]
    thoughts = (_thought(block) for block in blocks if block.get("type") in _REASONING_BLOCKS)
    extra = message.additional_kwargs
    return {
        "tool_calls": calls,
        "function_call": extra.get("function_call"),
        "reasoning_content": "".join(thoughts) or extra.get("reasoning_content"),
        "refusal": extra.get("refusal"),
    }


def _thought(block: Json) -> str:
    summary = (part.get("text", "") for part in _blocks(block.get("summary") or []))
    return str(block.get("reasoning") or block.get("thinking") or "\n".join(summary))


def _call(call: Any) -> Json:
    arguments = call.get("args") or call.get("input") or call.get("arguments")
    function = {"name": call.get("name"), "arguments": arguments}
    return {"id": call.get("call_id") or call.get("id"), "function": function}
