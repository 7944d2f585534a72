"""Reads the fields of a request."""

from collections.abc import Mapping
from typing import Any

from strictcall.engine.settings import parse_options, refuse_unknown
from strictcall.errors import InvalidRequestError
from strictcall.grammar.types import Output, as_output
from strictcall.messages import Message, Options, Request
from strictcall.openai.tools import parse_tool_choice, parse_tools

_ALIASES = {"max_completion_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
_STRUCTURE = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "response_format",
    "n",
)


def parse_request(prompt: tuple[Message, ...] | str, fields: Mapping[str, Any]) -> Request:
    """A field that is None counts as not given. An unknown one is an error."""
    refuse_unknown(fields, [*Options.model_fields, *_ALIASES, *_STRUCTURE])
    given = {_ALIASES.get(name, name): value for name, value in fields.items() if value is not None}
    if given.pop("n", 1) != 1:
        raise InvalidRequestError("n must be 1. Concurrent requests share their prompt's cache.")
    parallel = given.pop("parallel_tool_calls", True)
    if not isinstance(parallel, bool):
        raise InvalidRequestError("parallel_tool_calls must be true or false.")
    tools, choice = given.pop("tools", ()), given.pop("tool_choice", None)
    if "functions" in given or "function_call" in given:
        if tools or choice is not None:
            raise InvalidRequestError(
                "Pass tools and tool_choice, or the legacy functions; not both."
            )
        tools, choice = given.pop("functions", ()), given.pop("function_call", None)
        parallel = False
    tools = parse_tools(tools)
    if tools and isinstance(prompt, str):
        raise InvalidRequestError("Tools need chat messages, not a raw prompt.")
    output = parse_response_format(given.pop("response_format", None))
    options = parse_options(Options, given)
    return Request(prompt, options, tools, parse_tool_choice(choice, tools), parallel, output)


def parse_response_format(value: Any) -> Output | None:
    """Takes OpenAI's and llama-cpp-python's dicts, and any output type."""
    if not isinstance(value, Mapping):
        return as_output(value)
    match value:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": Mapping() as schema} as wrapper}:
            described = (
                {"description": wrapper["description"]} if wrapper.get("description") else {}
            )
            return as_output({**described, **schema})
        case {"type": "json_object" | "json_schema", "schema": Mapping() as schema}:
            return as_output(schema)
        case {"type": "json_object"} if value.get("schema") is None:
            return as_output({"type": "object"})
    raise InvalidRequestError(
        "response_format must be {'type': 'text'}, {'type': 'json_object'} or "
        "{'type': 'json_schema', 'json_schema': {'schema': {...}}}."
    )
