"""Reads the system text and the messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.messages import Message
from strictcall.wire import hints
from strictcall.wire.blocks import unpack_reasoning
from strictcall.wire.fields import Json, as_list, as_object, located, string_at
from strictcall.wire.history import check_count, parse_placed_messages

# Claude Code starts its system text with this. It changes, so nothing after it would be cached.
_BILLING_LINE = re.compile(r"x-anthropic-billing-header:.*\n*")
# `tools.py` reads these.
_TOOL_CHANGES = ("tool_addition", "tool_removal")


def parse_conversation(system: Any, messages: Any) -> tuple[Message, ...]:
    if not isinstance(messages, list) or not messages:
        raise InvalidRequestError("messages must be a list of at least one message.")
    check_count(messages)
    system = _without_billing_line(system)
    turns = [("system", {"role": "system", "content": system})] if system else []
    roles = [message.get("role") if isinstance(message, Mapping) else None for message in messages]
    last_user = max((index for index, role in enumerate(roles) if role == "user"), default=0)
    for index, given in enumerate(messages):
        checkpoint()
        with located(place := f"messages[{index}]"):
            message = as_object(given, "a message")
            if message.get("clear_at") != "next_user_message" or index >= last_user:
                turns += ((place, turn) for turn in _turns(message))
    if not turns:
        raise InvalidRequestError("messages must hold at least one message with content.")
    return parse_placed_messages(turns)


def _without_billing_line(system: Any) -> Any:
    match system:
        case str() if found := _BILLING_LINE.match(system):
            warn_without_effect("x-anthropic-billing-header", hints.BOOKKEEPING)
            return system[found.end() :]
        case [{"type": "text", "text": str() as text}, *rest] if _BILLING_LINE.match(text):
            return [text, *rest] if (text := _without_billing_line(text)) else rest
    return system


def _turns(message: Mapping[str, Any]) -> Iterator[Json]:
    role, content = message.get("role"), message.get("content")
    if role not in ("user", "assistant", "system"):
        raise InvalidRequestError("role must be one of user, assistant, system.")
    if role == "system" and message.get("output_config"):
        warn_without_effect("A message's output_config", "only the request's own is read")
        content = content or []
    if isinstance(content, str):
        yield {"role": role, "content": content}
        return
    blocks = [as_object(block, "a content block") for block in as_list(content, "content")]
    if role == "assistant":
        yield _reply(blocks)
        return
    # Here, results are a part of the user's turn.
    yield from (_result(block) for block in blocks if block.get("type") == "tool_result")
    rest = [block for block in blocks if block.get("type") not in ("tool_result", *_TOOL_CHANGES)]
    if rest or (role == "user" and not blocks):
        yield {"role": role, "content": rest}


def _reply(blocks: list[Mapping[str, Any]]) -> Json:
    content, calls, thoughts = [], [], []
    for block in blocks:
        match block.get("type"):
            case "tool_use":
                function = {"name": block.get("name"), "arguments": block.get("input")}
                calls.append({"id": block.get("id"), "function": function})
            case "thinking" | "redacted_thinking":
                packed = string_at(block, "signature") or string_at(block, "data")
                thoughts.append(string_at(block, "thinking") or unpack_reasoning(packed))
            case _:
                content.append(block)
    reasoning = "".join(thoughts)
    return {"role": "assistant", "content": content, "tool_calls": calls, "reasoning": reasoning}


def _result(block: Mapping[str, Any]) -> Json:
    content = block.get("content")
    # No chat template has a place for this flag.
    if block.get("is_error") or block.get("status") == "failed":
        content = ["The tool failed:", *(content if isinstance(content, list) else [content or ""])]
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": content}
