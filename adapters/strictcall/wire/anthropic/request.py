"""Reads the fields of a request, by restating them as those of a chat completion."""

from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.messages import Message, Request
from strictcall.options.parsing import refuse_unknown
from strictcall.wire import hints
from strictcall.wire.anthropic.history import parse_conversation
from strictcall.wire.anthropic.response import ResponseOptions
from strictcall.wire.anthropic.tools import as_function, offered_tools
from strictcall.wire.blocks import PREWARMING
from strictcall.wire.errors import Failure
from strictcall.wire.fields import (
    Json,
    refuse_unsupported,
    restate,
    string_at,
    take_flag,
    take_object,
)
from strictcall.wire.openai_chat.request import SHARED_FIELDS, parse_reported

_OWN = ("messages", "system", "stop_sequences", "thinking", "output_config", "output_format")
_HINTS = {
    **dict.fromkeys(
        ("billing_policy", "diagnostics", "inference_geo", "user_profile_id", "workspace_id"),
        hints.BOOKKEEPING,
    ),
    **dict.fromkeys(("fallbacks", "fallback_credit_token"), "no other model takes over here"),
    **dict.fromkeys(("container", "mcp_servers"), hints.HOSTED),
    "cache_control": hints.CACHE,
    "resumption": "no reply can be resumed here",
    "speed": hints.SPEED,
}
_REFUSED = {"compaction": "nothing is compacted here, so shorten the messages"}
_THINKING_OPTIONS = {
    "enable_thinking",
    "reasoning_budget",
    "reasoning_effort",
    "chat_template_kwargs",
}
_KEEPS_ALL = [
    [],
    [{"type": "clear_thinking_20251015", "keep": "all"}],
    [{"type": "clear_thinking_20251015", "keep": {"type": "all"}}],
]


def parse_message_request(given: Json) -> tuple[Request, ResponseOptions]:
    fields = dict(given)
    _refuse_unsupported(fields)
    hints.take_hints(fields, _HINTS)
    _restate_timeout(fields)
    refuse_unknown(fields, (*_OWN, *SHARED_FIELDS))
    messages = parse_conversation(fields.pop("system", None), fields.pop("messages", None))
    restate(fields, "stop", fields.pop("stop_sequences", None), "stop_sequences")
    _restate_output(fields)
    shows_thinking = _restate_thinking(fields, messages)
    chosen = _restate_tool_choice(fields)
    tools = offered_tools(fields.get("tools", []), given["messages"], chosen)
    fields["tools"] = list(map(as_function, tools))
    prewarms = fields.get("max_tokens") == 0
    request = parse_reported(messages, fields | PREWARMING if prewarms else fields)
    if request.scored:
        raise InvalidRequestError("logprobs have no place in a message. Use a chat completion.")
    eager = frozenset(string_at(it, "name") for it in tools if it.get("eager_input_streaming"))
    return request, ResponseOptions(shows_thinking, eager, prewarms)


def _refuse_unsupported(fields: Json) -> None:
    if "thread" in fields:
        # Told so in these words, Anthropic's tool runner goes on and sends whole conversations.
        told = {"details": {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}}
        message = "thread is not supported: send the whole conversation in messages."
        raise Failure(400, "thread_unsupported_request", message, details=told)
    refuse_unsupported(fields, _REFUSED)
    if take_object(fields, "context_management", ["edits"]).get("edits", []) not in _KEEPS_ALL:
        raise InvalidRequestError("context_management is not supported: shorten the messages.")


def _restate_timeout(fields: Json) -> None:
    minutes = fields.pop("server_timeout_minutes", None)
    if not isinstance(minutes, int | None):
        raise InvalidRequestError("server_timeout_minutes must be a whole number.")
    restate(fields, "timeout", minutes and minutes * 60, "server_timeout_minutes")


def _restate_output(fields: Json) -> None:
    output = take_object(fields, "output_config", ["effort", "format", "task_budget"])
    hints.take_hints(output, {"task_budget": "no model here keeps to one"}, "output_config")
    restate(output, "format", fields.pop("output_format", None), "output_format")
    match shape := output.get("format"):
        case {"type": "json_schema", "schema": dict()}:
            wrapped = {"type": "json_schema", "json_schema": shape}
            restate(fields, "response_format", wrapped, "output_config.format")
        case _ if shape is not None:
            raise InvalidRequestError(
                "output_config.format must be {'type': 'json_schema', 'schema': {...}}."
            )
    # "high" is Anthropic's default, so it asks for nothing.
    if output.get("effort") != "high":
        restate(fields, "reasoning_effort", output.get("effort"), "output_config.effort")


def _restate_thinking(fields: Json, messages: tuple[Message, ...]) -> bool:
    """Returns whether the client wants to see it."""
    known = ["type", "budget_tokens", "display", "block_binding"]
    thinking = take_object(fields, "thinking", known)
    hints.take_hints(thinking, {"block_binding": "no signature is checked here"}, "thinking")
    match thinking.get("type"):
        case "enabled":
            restate(fields, "enable_thinking", True, "thinking")
        case "adaptive":
            pass
        case "between_tools" if messages[-1].role == "tool":
            pass
        case "disabled" | "between_tools":
            restate(fields, "enable_thinking", False, "thinking")
            # Anthropic's effort is not only about thinking, so clients send both.
            hints.take_hints(fields, {"reasoning_effort": "thinking is off"})
        case None if not thinking:
            # Clients that did not ask for thinking take the first block for the text.
            if not fields.keys() & _THINKING_OPTIONS:
                fields["enable_thinking"] = False
        case _:
            raise InvalidRequestError(
                "thinking.type must be 'enabled', 'adaptive', 'between_tools' or 'disabled'."
            )
    restate(fields, "reasoning_budget", thinking.get("budget_tokens"), "thinking.budget_tokens")
    display = string_at(thinking, "display") or "summarized"
    if display not in ("summarized", "omitted"):
        warn_without_effect("thinking.display", "thinking is not abridged here, so it is omitted")
    return display == "summarized"


def _restate_tool_choice(fields: Json) -> str:
    """Returns the name of the tool that it asks for, if any."""
    choice = take_object(fields, "tool_choice", ["type", "name", "disable_parallel_tool_use"])
    if take_flag(choice, "disable_parallel_tool_use"):
        restate(fields, "parallel_tool_calls", False, "disable_parallel_tool_use")
    match choice:
        case {"type": "auto" | "any" | "none" as kind} if len(choice) == 1:
            fields["tool_choice"] = kind
        case {"type": "tool", "name": name}:
            fields["tool_choice"] = {"name": name}
        case _ if choice:
            raise InvalidRequestError(
                "tool_choice.type must be 'auto', 'any', 'none', or 'tool' with a name."
            )
    return string_at(choice, "name")
