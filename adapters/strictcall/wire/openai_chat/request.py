"""Reads the fields of a request: its options, tools, constraint, and who it is from."""

import contextlib
import dataclasses
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from strictcall import cancellation
from strictcall.errors import InvalidRequestError
from strictcall.messages import Message, Request
from strictcall.options.parsing import ALIASES, parse_options, refuse_unknown
from strictcall.options.request import Options
from strictcall.tools import narrow_to_allowed, parse_tool_choice, parse_tools
from strictcall.wire import hints
from strictcall.wire.fields import refuse_unsupported, take_flag, take_neutral, without_nulls
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat import constraints
from strictcall.wire.openai_chat.response import ChatWriter

# Not `prompt_cache_key`: it is a hint for routing, and clients make one up for each session.
USER_FIELDS = ("user", "safety_identifier")
MAX_USER_LENGTH = 1024
_CLAUDE_CODE_ID = re.compile(r"(user_[0-9a-f]{64}_account_[0-9a-f-]*)_session_[0-9a-f-]+")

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
FIELDS = (*Options.model_fields, *ALIASES, *_STRUCTURE, *USER_FIELDS, *_HINTS, *_NEUTRAL)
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
    began, given = time.monotonic(), _given(fields)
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
    with cancellation.limited(timeout=options.timeout):  # Solving schemas is the slow part.
        choice, tools = narrow_to_allowed(choice, parse_tools(tools))
        if tools and isinstance(prompt, str):
            raise InvalidRequestError("Tools need chat messages, not a raw prompt.")
        choice = parse_tool_choice(choice, tools)
        must_call = choice not in ("auto", "none")
        output = constraints.take_output(constraining, must_call) if constraining else None
    scope = scope_of(fields)
    return Request(prompt, options, tools, choice, parallel, output, scope=scope, began=began)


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
        ALIASES.get(name, name): value
        for name, value in given.items()
        if value is not None and name not in USER_FIELDS
    }
    if isinstance(labels := given.get("metadata"), Mapping) and labels.keys() <= {"user_id"}:
        del given["metadata"]  # It has set the scope, and says nothing else.
    if not given.keys().isdisjoint(_HINTS):
        hints.take_hints(given, _HINTS)
    take_neutral(given, _NEUTRAL)
    effort = given.get("reasoning_effort")
    # Templates paste it into the prompt unescaped.
    if isinstance(effort, str) and not _WORD.fullmatch(effort):
        raise InvalidRequestError("reasoning_effort must be one word, such as 'low'.")
    return given


def scope_of(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """The same in every format, for the same user."""
    given = {name: fields.get(name) for name in USER_FIELDS}
    if isinstance(metadata := fields.get("metadata"), Mapping):
        # Anthropic's field. Elsewhere it is any label, which may be of any type.
        label = metadata.get("user_id")
        given["metadata.user_id"] = None if label is None else str(label)
    users = (_user(name, value) for name, value in given.items() if value not in (None, ""))
    return tuple(dict.fromkeys(users))


def _user(name: str, value: Any) -> str:
    if not isinstance(value, str | int) or len(str(value)) > MAX_USER_LENGTH:
        raise InvalidRequestError(
            f"{name} must be a string of up to {MAX_USER_LENGTH:,} characters."
        )
    return _without_session(str(value))


def _without_session(user: str) -> str:
    """Claude Code names its installation and its run. Each run would start with a cold cache."""
    if found := _CLAUDE_CODE_ID.fullmatch(user):
        return found[1]
    with contextlib.suppress(ValueError, RecursionError):
        ids = json.loads(user)
        if isinstance(ids, dict) and ids.get("device_id"):
            return json.dumps({key: ids[key] for key in ids if not key.endswith("session_id")})
    return user
