"""Reads the fields of a request."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from strictcall import stopping
from strictcall.errors import InvalidRequestError
from strictcall.messages import Message, Request
from strictcall.options.parsing import parse_options, refuse_unknown
from strictcall.options.request import Options
from strictcall.tools import parse_tools
from strictcall.wire import hints
from strictcall.wire.fields import refuse_unsupported, take_flag, take_neutral, without_nulls
from strictcall.wire.openai_chat import constraints
from strictcall.wire.openai_chat.history import parse_messages
from strictcall.wire.openai_chat.response import ChatWriter
from strictcall.wire.openai_chat.tool_choice import narrow_to_allowed, parse_tool_choice
from strictcall.wire.scope import USER_FIELDS, scope_of

_ALIASES = {"max_completion_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
_STRUCTURE = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "add_generation_prompt",
    "verbosity",
    *constraints.READERS,
)
_HINTS = {
    **dict.fromkeys(("metadata", "service_tier", "store"), hints.BOOKKEEPING),
    **dict.fromkeys(
        ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"), hints.CACHE
    ),
    "prediction": hints.SPEED,
    "web_search_options": hints.HOSTED,
}
_REFUSED = {
    "audio": "a reply here is text",
    "moderation": "nothing is moderated here",
}
# A writer that can hold several choices has taken `n` by the time that these are read.
_NEUTRAL: dict[str, Any] = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "modalities": ["text"],
    "suffix": "",
}
_WORD = re.compile(r"[\w.-]{0,64}")
_VERBOSITY = {
    "low": "Answer as briefly as you can.",
    "high": "Answer thoroughly and in detail.",
}
FIELDS = (*Options.model_fields, *_ALIASES, *_STRUCTURE, *USER_FIELDS, *_HINTS, *_NEUTRAL)
# What the other formats take under the same names.
SHARED_FIELDS = tuple(
    name for name in (*FIELDS, *_REFUSED) if name not in ("functions", "function_call")
)


def parse_chat_completion(
    messages: Any, given: Mapping[str, Any], model_name: str
) -> tuple[Request, ChatWriter]:
    fields = without_nulls(given)
    writer = ChatWriter.for_request(fields, model_name)
    return parse_reported(parse_messages(messages), fields), writer


def parse_reported(prompt: tuple[Message, ...] | str, fields: Mapping[str, Any]) -> Request:
    """For a response that has a finish reason, by which it reports a cut-off call or object."""
    return parse_request(prompt, {"on_length": "report", **fields})


def parse_request(prompt: tuple[Message, ...] | str, fields: Mapping[str, Any]) -> Request:
    """A field that is None counts as not given. An unknown one is an error."""
    given = _given(fields)
    prompt = _with_verbosity(prompt, given.pop("verbosity", "medium"))
    _restate_generation_prompt(given)
    parallel = take_flag(given, "parallel_tool_calls", True)
    tools, choice = given.pop("tools", ()), given.pop("tool_choice", None)
    if "functions" in given or "function_call" in given:
        if tools or choice is not None:
            raise InvalidRequestError(
                "Pass tools and tool_choice, or the legacy functions; not both."
            )
        tools, choice = given.pop("functions", ()), given.pop("function_call", None)
        parallel = False
    constraining = {name: given.pop(name) for name in constraints.READERS if name in given}
    options = parse_options(Options, given)
    with stopping.limited(timeout=options.timeout):  # Solving schemas is the slow part.
        choice, tools = narrow_to_allowed(choice, parse_tools(tools))
        if tools and isinstance(prompt, str):
            raise InvalidRequestError("Tools need chat messages, not a raw prompt.")
        choice = parse_tool_choice(choice, tools)
        output = constraints.take_output(constraining, must_call=choice not in ("auto", "none"))
    return Request(prompt, options, tools, choice, parallel, output, scope=scope_of(fields))


def _with_verbosity(prompt: tuple[Message, ...] | str, level: Any) -> tuple[Message, ...] | str:
    """Local models have no such setting, so they are asked in words."""
    if level == "medium":
        return prompt
    if level not in ("low", "high"):
        raise InvalidRequestError("verbosity must be 'low', 'medium' or 'high'.")
    if isinstance(prompt, str):
        raise InvalidRequestError("verbosity needs chat messages, not a raw prompt.")
    first, note = prompt[0], _VERBOSITY[level]
    if first.role != "system":
        return (Message("system", note), *prompt)
    return (dataclasses.replace(first, content=f"{first.content}\n\n{note}"), *prompt[1:])


def _restate_generation_prompt(given: dict[str, Any]) -> None:
    """vLLM's field says the opposite of `continue_final_message`."""
    if "add_generation_prompt" in given:
        adds = take_flag(given, "add_generation_prompt")
        if given.setdefault("continue_final_message", not adds) == adds:
            raise InvalidRequestError(
                "add_generation_prompt and continue_final_message must differ: "
                "a reply either opens a new turn or continues the last one."
            )


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(fields)
    refuse_unsupported(given, _REFUSED)
    refuse_unknown(given, FIELDS)
    given = {
        _ALIASES.get(name, name): value
        for name, value in given.items()
        if value is not None and name not in USER_FIELDS
    }
    if isinstance(labels := given.get("metadata"), Mapping) and labels.keys() <= {"user_id"}:
        del given["metadata"]  # It has set the scope, and says nothing else.
    hints.take_hints(given, _HINTS)
    take_neutral(given, _NEUTRAL)
    effort = given.get("reasoning_effort")
    # Templates paste it into the prompt unescaped.
    if isinstance(effort, str) and not _WORD.fullmatch(effort):
        raise InvalidRequestError("reasoning_effort must be one word, such as 'low'.")
    return given
