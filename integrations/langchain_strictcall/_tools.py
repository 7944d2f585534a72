"""LangChain's tools and schemas to ours."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langchain_core.tools import BaseTool, create_schema_from_function
from langchain_core.tools import Tool as StringTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields

from langchain_strictcall._injected import without_injected
from strictcall import JsonSchema
from strictcall.documents.sources import source_texts
from strictcall.examples import Examples
from strictcall.messages import TruncationPolicy
from strictcall.outputs.types import Output, as_output
from strictcall.schema.read.wrappers import bare_schema
from strictcall.tools import (
    BoundTool,
    Conversions,
    Tool,
    bound_tool,
    converted_together,
    make_tool,
    parse_tool,
    result_tool,
)
from strictcall.wire.openai_chat.constraints import parse_response_format

RANKERS = ("tool_ranker", "example_ranker")
_RUN_KEYWORDS = {
    *("callbacks", "metadata", "run_id", "run_name", "stop", "tags", "messages", "prompts"),
    *("ls_structured_output_format", "structured_output_format"),
}


def describe_tools(tools: Iterable[Any]) -> list[BoundTool]:
    """A tool that is given twice, such as a class and its own schema, counts once."""
    named: dict[str, BoundTool] = {}
    return [
        described
        for described in converted_together(describe_tool, tools)
        if (first := named.setdefault(described["function"]["name"], described)) is described
        or first != described
    ]


def describe_tool(tool: Any) -> BoundTool:
    return tool if isinstance(tool, BoundTool) else bound_tool(tool, to_tool(tool))


def to_tool(tool: Any) -> Tool:
    if isinstance(tool, BoundTool):
        return tool.converted(to_tool)
    if isinstance(tool, OutputTool):
        return result_tool(tool.name, None, as_output(tool.schema))
    if isinstance(tool, BaseTool):
        return _tools.get(tool, tool.name, tool.description, tool.args_schema)
    if inspect.isroutine(tool):
        return _function_tool(tool)
    return parse_tool(tool)


def _base_tool(tool: BaseTool) -> Tool:
    if isinstance(tool, StringTool) and not tool.args_schema:
        return parse_tool(convert_to_openai_tool(tool))
    # LangChain's own converter would reduce a recursive schema to {}.
    shown: Any = tool.tool_call_schema
    declared: Any = tool.args_schema
    if isinstance(declared, type):
        injected = get_fields(declared).keys() - get_fields(shown).keys()
        shown = (without_injected(declared, injected) or shown) if injected else declared
    return (result_tool if _is_output(tool) else make_tool)(tool.name, tool.description, shown)


def _is_output(tool: Any) -> bool:
    """create_agent's ToolStrategy sends its schema as a tool that has nothing to run."""
    return all(getattr(tool, name, True) is None for name in ("func", "coroutine"))


@functools.lru_cache(maxsize=256)
def _function_tool(function: Callable[..., Any]) -> Tool:
    """LangChain knows which of a function's arguments are injected, and not the model's to give."""
    shown = create_schema_from_function(
        function.__name__, function, parse_docstring=True, include_injected=False
    )
    return make_tool(function.__name__, None, shown)


_tools = Conversions(_base_tool)


class OutputTool:
    """Structured output that travels as a tool call."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.name = schema_name(schema)


class AgentFormat(BoundTool):
    """The format of an agent's answer, which the agent parses for itself."""


def with_classes(
    tools: Iterable[Any], kwargs: Mapping[str, Any], classes: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """What an agent binds, with its `classes` in place of their JSON Schemas."""
    typed = [
        OutputTool(classes[tool.name]) if _is_output(tool) and tool.name in classes else tool
        for tool in tools
    ]
    match kwargs.get("response_format"):
        case {"json_schema": {"name": str(name)}} if name in classes:
            source = classes[name]
        case type() as source if source in classes.values():
            pass
        case _:
            return typed, dict(kwargs)
    return typed, {**kwargs, "response_format": AgentFormat(source, describe_format(source))}


def output_type(schema: Any) -> Any:
    """Unwraps the dicts that hold a schema: tools, functions and response formats."""
    found = bare_schema(schema) if isinstance(schema, Mapping) else schema
    return JsonSchema(found) if isinstance(found, Mapping) else found


def schema_name(schema: Any) -> str:
    title = schema.schema.get("title") if isinstance(schema, JsonSchema) else None
    return str(title or getattr(schema, "__name__", "answer"))


def describe_format(source: Any) -> BoundTool:
    """`source` is anything that `response_format` takes."""
    if isinstance(source, BoundTool):
        return source
    output = parse_response_format(source)
    if output is None or output.json_schema is None:
        return BoundTool(source, {"type": "constraint", "value": repr(output and output.key)})
    described = {"name": schema_name(source), "schema": output.json_schema}
    return BoundTool(source, {"type": "json_schema", "json_schema": described})


def call_keywords(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `generate` that LangChain passes on to the model."""
    return {name: value for name, value in kwargs.items() if name not in _RUN_KEYWORDS}


def to_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """A call's keywords as request fields. Some agents bind tools without `bind_tools`."""
    fields = dict(given)
    for name in ("tools", "functions"):
        if isinstance(fields.get(name), list | tuple):
            fields[name] = converted_together(to_tool, fields[name])
    if isinstance(fields.get("response_format"), BoundTool):
        fields["response_format"] = fields["response_format"].source
    return fields


def asks_for_quotes(given: Mapping[str, Any]) -> bool:
    """Whether the call is one of `with_structured_output`, for a type that holds a `Quote`."""
    match given.get("tools") or [given.get("response_format")]:
        case [BoundTool(source=OutputTool(schema=source))]:
            return bool(getattr(as_output(source), "has_quotes", False))
        case [BoundTool(source=source)] if not given.get("tools"):
            return bool(getattr(parse_response_format(source), "has_quotes", False))
    return False


def truncation_of(given: Mapping[str, Any], usual: TruncationPolicy) -> TruncationPolicy:
    """A chat may return a regex's text cut off, but `with_structured_output` may not."""
    return "finished value" if isinstance(given.get("response_format"), BoundTool) else usual


def describe_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """As plain data that tells any two constraints apart, which a class's name does not."""
    fields = dict(given)
    for name in ("tools", "functions"):
        if isinstance(fields.get(name), list | tuple):
            tools = converted_together(to_tool, fields[name])
            fields[name] = [[it.name, it.description, it.ordered, *_key(it.schema)] for it in tools]
    for name in ("response_format", "grammar"):
        source = fields.get(name)
        if isinstance(source, BoundTool):
            fields[name] = ["value", *_key(parse_response_format(source.source))]
        elif not isinstance(source, str | dict | None):
            fields[name] = _key(parse_response_format(source))
    if "sources" in fields:
        # The request itself says what is wrong with them.
        with contextlib.suppress(ValueError):
            fields["sources"] = source_texts(fields["sources"])
    if "examples" in fields:
        fields["examples"] = repr(Examples.of(fields["examples"]))
    for name in fields.keys() & RANKERS:
        fields[name] = repr(fields[name])
    return fields


def _key(output: Output | None) -> list[str]:
    return [repr(output and output.key), repr(getattr(output, "checked_after", ()))]
