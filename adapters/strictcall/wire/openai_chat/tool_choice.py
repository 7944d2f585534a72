"""Reads `tool_choice`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from strictcall.errors import InvalidRequestError
from strictcall.tools import Tool, check_callable


def parse_tool_choice(
    choice: Any, tools: tuple[Tool, ...]
) -> Literal["auto", "none", "required"] | Tool:
    choice, tools = narrow_to_allowed(choice, tools)
    if choice is None or choice == "auto":
        check_callable(tools, must_call=False)
        return "auto"
    if choice is False or choice == "none":
        return "none"
    if choice is True or choice in ("required", "any"):
        if not tools:
            raise InvalidRequestError(f"tool_choice={choice!r} needs at least one tool.")
        check_callable(tools, must_call=True)
        return "required"
    named = _named(choice, {tool.name: tool for tool in tools})
    check_callable([named], must_call=True)
    return named


def narrow_to_allowed(choice: Any, tools: tuple[Tool, ...]) -> tuple[Any, tuple[Tool, ...]]:
    """Restates OpenAI's `allowed_tools` as its mode, and the tools that it lists."""
    if not isinstance(choice, Mapping) or choice.get("type") != "allowed_tools":
        return choice, tools
    match choice.get("allowed_tools", choice):
        case {"mode": "auto" | "required" as mode, "tools": [*listed]}:
            return mode, _listed(listed, tools)
    raise InvalidRequestError("allowed_tools needs a mode, 'auto' or 'required', and a tools list.")


def _listed(listed: Sequence[Any], tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
    by_name = {tool.name: tool for tool in tools}
    names = {_named(entry, by_name).name for entry in listed}
    return tuple(tool for tool in tools if tool.name in names)


def _named(choice: Any, tools: Mapping[str, Tool]) -> Tool:
    name = choice.get("function", choice) if isinstance(choice, Mapping) else choice
    name = name.get("name") if isinstance(name, Mapping) else name
    if isinstance(name, str) and name in tools:
        return tools[name]
    known = ", ".join(map(repr, tools)) or "none were given"
    raise InvalidRequestError(f"tool_choice={choice!r:.200} names no tool. The tools: {known}.")
