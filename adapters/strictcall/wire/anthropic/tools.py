"""Reads the tools of a request, and works out which of them the conversation has loaded."""

from collections.abc import Iterator, Mapping
from typing import Any

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.tools import MAX_GIVEN_TOOLS
from strictcall.wire.fields import Json, as_list, as_object, string_at
from strictcall.wire.hints import HOSTED, is_offered

# Every tool is strict, and every prefix is cached.
_UNUSED = (
    "allowed_callers",
    "cache_control",
    "defer_loading",
    "eager_input_streaming",
    "input_examples",
    "strict",
    "type",
)


def offered_tools(given: Any, messages: list[Any], chosen: Any) -> list[Mapping[str, Any]]:
    """Those that the model is shown. `chosen` is the name in `tool_choice`."""
    if len(as_list(given, "tools")) > MAX_GIVEN_TOOLS:
        raise InvalidRequestError(
            f"{len(given):,} tools were given; the limit is {MAX_GIVEN_TOOLS:,}."
        )
    declared = [as_object(tool, "A tool") for tool in given]
    # By name, whether the conversation has last loaded a tool or withdrawn it.
    loaded: dict[str, bool] = {}
    defined: dict[str, Mapping[str, Any]] = {}
    for block in _blocks(messages):
        match block:
            case {"type": "tool_reference", "tool_name": str() as name}:
                loaded[name] = True
            case {"type": "tool_use", "name": str() as name}:
                loaded.setdefault(name, True)
            case {"type": "tool_addition", "tool": {"definition": {"name": str() as name} as tool}}:
                loaded[name], defined[name] = True, tool
            case {"type": "tool_addition" | "tool_removal", "tool": {"name": str() as name}}:
                loaded[name] = block["type"] == "tool_addition"
    tools = [tool for tool in declared if string_at(tool, "name") not in defined]
    tools = [tool for tool in (*tools, *defined.values()) if is_offered(tool, ["custom"])]
    hosted_search = any(string_at(tool, "type").startswith("tool_search") for tool in declared)
    defers = not hosted_search and not all(tool.get("defer_loading") for tool in tools)
    if not defers and any(tool.get("defer_loading") for tool in tools):
        warn_without_effect("defer_loading", f"{HOSTED}, so none could load one. See max_tools")

    def is_shown(tool: Mapping[str, Any]) -> bool:
        name = string_at(tool, "name")
        return loaded.get(name, name == chosen or not (defers and tool.get("defer_loading")))

    return list(filter(is_shown, tools))


def as_function(tool: Mapping[str, Any]) -> Json:
    checkpoint()
    function = {name: value for name, value in tool.items() if name not in _UNUSED}
    if examples := tool.get("input_examples"):
        shown = f"Examples of input: {exact_json.dumps(examples, ensure_ascii=False)}"
        function["description"] = f"{string_at(tool, 'description')}\n{shown}".lstrip()
    return function


def _blocks(messages: list[Any]) -> Iterator[Mapping[str, Any]]:
    """Those of the messages, and those in their tool results."""
    for message in messages:
        for block in _content(message):
            yield block
            yield from _content(block)


def _content(holder: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    content = holder.get("content")
    return [it for it in content if isinstance(it, Mapping)] if isinstance(content, list) else []
