"""Reads the fields of a request, by restating them as those of a chat completion."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.messages import Message, Request
from strictcall.options.parsing import refuse_unknown
from strictcall.wire import hints
from strictcall.wire.blocks import PREWARMING
from strictcall.wire.fields import (
    Json,
    as_list,
    as_object,
    refuse_unsupported,
    restate,
    string_at,
    take_neutral,
    take_object,
)
from strictcall.wire.openai_chat.request import SHARED_FIELDS, parse_reported
from strictcall.wire.openai_chat.response import take_stream_options
from strictcall.wire.openai_responses.history import parse_items
from strictcall.wire.openai_responses.response import ResponseOptions
from strictcall.wire.openai_responses.tools import Toolset

_OWN = (
    *("include", "instructions", "max_output_tokens", "reasoning"),
    *("stream_options", "text", "truncation"),
)
_NEUTRAL = {"background": False}
_HINTS = {
    **dict.fromkeys(
        ("access_programs", "background_options", "client_metadata", "storage_routing"),
        hints.BOOKKEEPING,
    ),
    "image": "images are not compressed here",
    "max_tool_calls": f"it counts calls to hosted tools, and {hints.HOSTED}",
}
_REFUSED = {
    "conversation": "use previous_response_id, or send the items",
    "prompt": "no prompt is stored here, so send instructions",
    "context_management": "nothing is compacted here, so shorten the input",
}
_ENCRYPTED, _LOGPROBS = "reasoning.encrypted_content", "message.output_text.logprobs"
_HOSTED_RESULTS = ("file_search_call.", "web_search_call.", "computer_call", "code_interpreter_")
_INPUT_IMAGES = "message.input_image.image_url"


def parse_response_request(
    given: Json, earlier: Sequence[Any], items: Sequence[Any]
) -> tuple[Request, ResponseOptions]:
    """`given` lacks the fields that the server has used: the model, the input and the storing."""
    fields = dict(given)
    refuse_unsupported(fields, _REFUSED)
    refuse_unknown(fields, (*_OWN, *_HINTS, *_NEUTRAL, *SHARED_FIELDS))
    hints.take_hints(fields, _HINTS)
    take_neutral(fields, _NEUTRAL)
    take_stream_options(fields)
    tools = Toolset(fields.get("tools", []), [*earlier, *items])
    fields["tools"] = tools.functions()
    fields["tool_choice"] = tools.restated_choice(fields.get("tool_choice"))
    messages = parse_items(string_at(fields, "instructions"), earlier, items, tools)
    fields.pop("instructions", None)
    restate(fields, "max_tokens", fields.pop("max_output_tokens", None), "max_output_tokens")
    _restate_text(fields)
    _restate_truncation(fields)
    included = _included(fields)
    restate(fields, "logprobs", _LOGPROBS in included or None, "include")
    reasoning = _restate_reasoning(fields)
    if reasoning.get("context") == "current_turn":
        messages = _without_earlier_reasoning(messages)
    # After a handoff, an agent's input ends with another agent's whole reply.
    fields.setdefault("continue_final_message", False)
    summary = bool(reasoning.get("summary") or reasoning.get("generate_summary"))
    prewarms = _take_prewarm(fields)
    request = parse_reported(messages, fields | PREWARMING if prewarms else fields)
    return request, ResponseOptions(summary, _ENCRYPTED in included, tools, prewarms)


def _take_prewarm(fields: Json) -> bool:
    others = dict(as_object(fields.get("prompt_cache_options", {}), "prompt_cache_options"))
    prewarms = others.pop("prewarm", None) is True
    fields["prompt_cache_options"] = others or None
    return prewarms


def _restate_text(fields: Json) -> None:
    text = take_object(fields, "text", ["format", "verbosity"])
    restate(fields, "verbosity", text.get("verbosity"), "text.verbosity")
    match shape := text.get("format"):
        case {"type": "json_schema", "schema": dict()}:
            shape = {"type": "json_schema", "json_schema": shape}
        case None | {"type": "text" | "json_object"}:
            pass
        case _:
            raise InvalidRequestError(
                "text.format must be {'type': 'text'}, {'type': 'json_object'} or "
                "{'type': 'json_schema', 'schema': {...}}."
            )
    restate(fields, "response_format", shape, "text.format")


def _restate_truncation(fields: Json) -> None:
    truncation = fields.pop("truncation", None)
    if truncation not in (None, "auto", "disabled"):
        raise InvalidRequestError("truncation is 'auto' or 'disabled'.")
    if truncation:
        restate(fields, "on_overflow", "trim" if truncation == "auto" else "raise", "truncation")


def _restate_reasoning(fields: Json) -> Json:
    known = ["effort", "summary", "generate_summary", "context", "mode", "experimental"]
    reasoning = take_object(fields, "reasoning", known)
    idle = dict.fromkeys(("mode", "experimental"), "a model here has one way to reason")
    hints.take_hints(reasoning, idle, "reasoning")
    if reasoning.get("context", "auto") not in ("auto", "current_turn", "all_turns"):
        raise InvalidRequestError("reasoning.context is 'auto', 'current_turn' or 'all_turns'.")
    restate(fields, "reasoning_effort", reasoning.get("effort"), "reasoning.effort")
    return reasoning


def _without_earlier_reasoning(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    return (*(dataclasses.replace(it, reasoning="") for it in messages[:last]), *messages[last:])


def _included(fields: Json) -> list[str]:
    included = as_list(fields.pop("include", []), "include")
    for name in included:
        if name == _INPUT_IMAGES or str(name).startswith(_HOSTED_RESULTS):
            warn_without_effect(f"include: {name!r:.80}", "no response here holds that")
        elif name not in (_ENCRYPTED, _LOGPROBS):
            raise InvalidRequestError(f"include: {name!r:.80} is not supported.")
    return included
