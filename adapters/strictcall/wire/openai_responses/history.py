"""Reads a list of input items."""

from collections.abc import Mapping, Sequence
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError
from strictcall.messages import Message
from strictcall.wire.blocks import unpack_reasoning
from strictcall.wire.fields import Json, as_list, as_object, located, string_at
from strictcall.wire.history import parse_placed_messages
from strictcall.wire.openai_responses.tools import TOOL_ITEMS, Toolset


def parse_items(
    instructions: str, earlier: Sequence[Any], given: Sequence[Any], tools: Toolset
) -> tuple[Message, ...]:
    """`earlier` are the items of the previous response, its input included."""
    turns: list[tuple[str, Json]] = []
    if instructions:
        turns.append(("instructions", {"role": "system", "content": instructions}))
    for index, item in enumerate([*earlier, *given], -len(earlier)):
        place = f"input[{index}]" if index >= 0 else "previous_response_id"
        checkpoint()
        with located(place):
            if as_object(item, "an item").get("type") in TOOL_ITEMS:
                continue
            turn = _turn(item, tools)
        if turns and _belong_together(turns[-1][1], turn):
            for name in ("content", "tool_calls", "thoughts"):
                turns[-1][1][name] += turn[name]
        else:
            turns.append((place, turn))
    if not turns:
        raise InvalidRequestError("input must be a string or a list of at least one item.")
    for _, turn in turns:
        turn["reasoning"] = "".join(turn.pop("thoughts", ()))
    return parse_placed_messages(turns)


def _belong_together(last: Json, turn: Json) -> bool:
    """One reply is several items. Two texts with no call between them are two replies."""
    if not last["role"] == turn["role"] == "assistant":
        return False
    return bool(last["tool_calls"] or turn["tool_calls"] or not last["content"])


def _turn(item: Mapping[str, Any], tools: Toolset) -> Json:
    match kind := string_at(item, "type") or "message":
        case "message" if item.get("role") == "assistant":
            content = item.get("content") or []
            return _reply(
                content=[content] if isinstance(content, str) else [*as_list(content, "content")]
            )
        case "message":
            return {"role": item.get("role"), "content": item.get("content")}
        case "reasoning":
            return _reply(thoughts=[_reasoning(item)])
        case "function_call":
            function = {"name": tools.shown_name(item), "arguments": item.get("arguments")}
            return _reply(tool_calls=[{"id": item.get("call_id"), "function": function}])
        case "custom_tool_call":
            function = {"name": tools.shown_name(item), "arguments": {"input": item.get("input")}}
            return _reply(tool_calls=[{"id": item.get("call_id"), "function": function}])
        case "function_call_output" | "custom_tool_call_output":
            ids = {"tool_call_id": item.get("call_id"), "name": item.get("name")}
            return {"role": "tool", "content": item.get("output"), **ids}
    # What a hosted tool did for another provider is history all the same.
    if kind.endswith(("_call", "_output")):
        return _reply(content=[item])
    raise InvalidRequestError(f"an item of type {kind!r:.80} is not supported.")


def _reply(**fields: Any) -> Json:
    return {"role": "assistant", "content": [], "tool_calls": [], "thoughts": [], **fields}


def _reasoning(item: Mapping[str, Any]) -> str:
    for name in ("content", "summary"):
        parts = as_list(item.get(name) or [], name)
        if text := "\n".join(string_at(as_object(part, "a part"), "text") for part in parts):
            return text
    return unpack_reasoning(string_at(item, "encrypted_content"))
