"""A tool, the forms in which users and frameworks give one, and the choice of which to call."""

import contextlib
import copy
import functools
import inspect
import marshal
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from strictcall._pickles import stored
from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError, SchemaError, warn
from strictcall.schema import Schema, schema_of
from strictcall.schema.cache import CACHE
from strictcall.schema.read import walk
from strictcall.schema.read.annotations import summary
from strictcall.schema.read.wrappers import bare_schema, unwrap

# Tools that a model is shown, and tools that `max_tools` may choose them from.
MAX_TOOLS = 1024
MAX_GIVEN_TOOLS = 4096
# Lists of this many dicts are known by their bytes, which is far quicker than reading each.
_MANY = 64
_CACHED_LISTS = 4
_NO_ARGUMENTS = {"type": "object", "properties": {}}

_Converted = TypeVar("_Converted")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Schema
    # Set for structured output that travels as a tool: its keys keep their declared order.
    ordered: bool = False
    # `max_tools` never leaves it out: it is how an agent gives its final answer.
    pinned: bool = False
    # Why no call to it can be valid, if none can. The model sees it all the same, or it would
    # take the next best tool for the job.
    problem: str | None = None
    # Its arguments are a typed result, and a call to it runs nothing.
    is_result: bool = False


def check_callable(tools: Sequence[Tool], *, must_call: bool) -> None:
    """Raises if a reply has to call one of `tools` and none can be called. Else warns of each."""
    broken = [tool for tool in tools if tool.problem]
    if must_call and broken and len(broken) == len(tools):
        raise SchemaError(f"Tool {broken[0].name!r}: {broken[0].problem}")
    for tool in broken:
        warn(f"Tool {tool.name!r} cannot be called, and a call to it will fail. {tool.problem}")


def parse_tools(tools: Any) -> tuple[Tool, ...]:
    if isinstance(tools, str) or not isinstance(tools, Sequence):
        raise InvalidRequestError("tools must be a list.")
    if len(tools) > MAX_GIVEN_TOOLS:
        raise InvalidRequestError(
            f"{len(tools)} tools were given; the limit is {MAX_TOOLS}, "
            f"or {MAX_GIVEN_TOOLS} with max_tools."
        )
    parsed = tuple(tools)
    if not all(isinstance(tool, Tool) for tool in tools):
        with CACHE.together():
            parsed = tuple(map(parse_tool, _with_known_dicts(tools)))
    for name, count in Counter(tool.name for tool in parsed).items():
        if count > 1:
            raise InvalidRequestError(f"{count} tools are named {name!r}; names must differ.")
    return parsed


def _with_known_dicts(tools: Sequence[Any]) -> Sequence[Any]:
    dicts = [tool for tool in tools if type(tool) is dict]
    if len(dicts) < _MANY:
        return tools
    try:
        # Version 2 writes equal data as equal bytes.
        data = marshal.dumps(dicts, 2)
    except ValueError:  # One of them holds a class, or is nested too deeply.
        return tools
    known = iter(_parse_dicts(data))
    return [next(known) if type(tool) is dict else tool for tool in tools]


@functools.lru_cache(_CACHED_LISTS)
def _parse_dicts(data: bytes) -> tuple[Tool, ...]:
    return tuple(map(parse_tool, marshal.loads(data)))


def parse_tool(tool: Any) -> Tool:
    """Takes OpenAI's, Anthropic's and MCP's dicts, a titled schema, a class or a function."""
    checkpoint()
    if isinstance(tool, Tool):
        return tool
    if inspect.isroutine(tool):
        return make_tool(tool.__name__, summary(tool), tool)
    if isinstance(tool, type):
        return make_tool(tool.__name__, None, tool, ordered=True)
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping):
        raise InvalidRequestError(f"A tool must be a dict, a class or a function: {tool!r:.80}")
    try:
        name, description, schema = unwrap(tool)
    except SchemaError as error:
        named = function.get("name", function.get("title"))
        raise SchemaError(f"Tool {named!r:.80}: {error}") from None
    if name is None and isinstance(schema, Mapping) and "title" in schema:
        return make_tool(schema["title"], description, schema, ordered=True)
    return make_tool(name or function.get("name"), description, schema or _NO_ARGUMENTS)


def make_tool(
    name: Any, description: Any, source: Any, *, ordered: bool = False, pinned: bool = False
) -> Tool:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidRequestError(f"A tool needs a name of printable characters, not {name!r:.80}.")
    if not isinstance(description, str | None):
        raise InvalidRequestError(f"Tool {name!r}: the description must be a string.")
    try:
        schema = _arguments(source)
    except SchemaError as error:
        if pinned:
            raise SchemaError(f"Tool {name!r}: {error}") from None
        about = _description(source) if isinstance(source, Mapping) else summary(source)
        return Tool(name, description or about, _outline(source), problem=str(error))
    return Tool(name, description or _description(schema.json_schema), schema, ordered, pinned)


def result_tool(name: Any, description: Any, source: Any) -> Tool:
    """Structured output that travels as a tool."""
    return replace(make_tool(name, description, source, ordered=True, pinned=True), is_result=True)


def _outline(source: Any) -> Schema:
    """Stands in for a schema that cannot be used, and may be too malformed for a template."""
    fields = source.get("properties") if isinstance(source, Mapping) else None
    properties: dict[str, dict[str, str]] = {}
    for name, field in fields.items() if isinstance(fields, Mapping) else ():
        about = field.get("description") if isinstance(field, Mapping) else None
        properties[str(name)] = {"description": about} if isinstance(about, str) else {}
    outline = copy.copy(schema_of({"type": "object"}))
    # Frameworks hand this dict around. Read anew, it must not pass for a usable schema.
    outline.json_schema = {"type": "object", "properties": properties, "not": {}}
    return outline


def _arguments(source: Any) -> Schema:
    if isinstance(source, Mapping):
        source = bare_schema(source) if source else _NO_ARGUMENTS
    if isinstance(source, Mapping):
        types = source.get("type", "object")
        if isinstance(types, list) and "object" in types:
            types = "object"
        source = {"type": types, **source} | {"type": types}
    schema = schema_of(source, of_tool=True)
    if schema.root.types != {"object"}:
        raise SchemaError("The parameters must describe an object.")
    return schema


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


@stored
class BoundTool(dict[str, Any]):
    """OpenAI's dict, which agents, tracers and cache keys read, and the object that it describes.

    Requests use that object, whose validators no dict can hold.
    """

    tool: Tool | None = None
    """What `source` was converted to. A pickle leaves it out."""

    def __init__(self, source: Any, described: Mapping[str, Any]) -> None:
        super().__init__(described)
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source}

    def converted(self, convert: Callable[[Any], Tool]) -> Tool:
        """The tool. `convert` runs only after unpickling."""
        if self.tool is None:
            self.tool = convert(self.source)
        return self.tool


def bound_tool(source: Any, tool: Tool) -> BoundTool:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema.json_schema,
    }
    described = BoundTool(source, {"type": "function", "function": function})
    described.tool = tool
    return described


def converted_together(
    convert: Callable[[Any], _Converted], tools: Iterable[Any]
) -> list[_Converted]:
    """One request's tools, for all of which the cache of schemas makes room."""
    given = list(tools)
    are_known = all(isinstance(tool, BoundTool) and tool.tool for tool in given)
    with contextlib.nullcontext() if are_known else CACHE.together():
        return list(map(convert, given))


class Conversions:
    """Keeps a tool for as long as its source exists, since agents bind theirs at every turn."""

    def __init__(self, convert: Callable[[Any], Tool]) -> None:
        self._convert = convert
        self._kept: dict[int, tuple[weakref.ref[Any], tuple[Any, ...], Tool]] = {}

    def get(self, source: Any, *parts: Any) -> Tool:
        """`parts` is all that the conversion reads of `source`, which its user may change."""
        key = id(source)
        kept = self._kept.get(key)
        if kept is None or kept[0]() is not source or kept[1] != parts:
            tool = self._convert(source)
            alive = weakref.ref(source, lambda _: self._kept.pop(key, None))
            kept = self._kept[key] = (alive, copy.deepcopy(parts), tool)
        return kept[2]


def _description(schema: Mapping[str, Any]) -> str:
    text = walk.top(schema).get("description")
    return text if isinstance(text, str) else ""
