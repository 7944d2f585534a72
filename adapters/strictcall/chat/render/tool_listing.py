"""Tools in the shape that chat templates read.

Many templates write a schema in a form of their own, which has no place for nested fields or an
enum, and some skip a parameter that is named like a keyword. `HiddenParameters` shows those anyway.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from strictcall.chat.profile import TemplateSupport
from strictcall.chat.template import Template
from strictcall.errors import TemplateError
from strictcall.messages import ToolCall
from strictcall.schema.read import walk
from strictcall.schema.read.walk import DEFINITIONS, without_unused
from strictcall.tools import MAX_TOOLS, Tool

# OpenAI's form of a function: its name, description and parameters.
Definition = dict[str, Any]

EXAMPLE_CALL = ToolCall("call00001", "get_weather", '{"city": "Lisbon", "days": 3}')

_DATA = ("const", "default", "enum", "examples")
# References expanded per tool. Definitions that each use the next twice grow exponentially.
_MAX_EXPANSIONS = 200

_KEYWORDS = (
    *("type", "description", "properties", "required", "items", "enum", "nullable", "default"),
    *("title", "name", "format", "parameters", "additionalProperties"),
)
_TEXT = {"type": "string", "description": "Text.", "enum": ["a"]}
_OBJECT = {"type": "object", "properties": dict.fromkeys(_KEYWORDS, _TEXT), "required": []}
_AWKWARD = {
    **_OBJECT,
    "properties": {
        **dict.fromkeys(_KEYWORDS, _TEXT),
        "list": {"type": "array", "items": {**_OBJECT, "properties": {"inner": _OBJECT}}},
        "either": {"anyOf": [_OBJECT, _TEXT]},
        "mapping": {"type": "object", "additionalProperties": _OBJECT},
    },
}


def definition(tool: Tool, support: TemplateSupport, complete: bool) -> Definition:
    """`complete` also spells out what some templates cannot do without."""
    schema = tool.schema.json_schema
    if not schema.keys().isdisjoint(DEFINITIONS):
        schema = without_unused(schema)
    if tool.ordered:
        schema = as_shown(schema)
    if complete or not support.shows_definitions:
        schema = _inlined(schema)
    schema = {"type": "object", **schema, "properties": schema.get("properties", {})}
    parameters = _completed(schema) if complete else schema
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def tool_variables(template: Template, functions: Sequence[Definition]) -> dict[str, Any]:
    """With no tools the variable is left out: an empty list and None each upset some templates."""
    if "functions" in template.names and "tools" not in template.names:
        return {"functions": json.dumps(functions, indent=4, ensure_ascii=False)}
    listed = [{"type": "function", "function": function} for function in functions]
    return {"tools": listed} if listed else {}


def describe(tools: Sequence[Tool]) -> str:
    """For the system turn, where the template does not list the tools."""
    functions = (definition(tool, TemplateSupport(), False) for tool in tools)
    lines = (json.dumps(function, ensure_ascii=False) for function in functions)
    return "\n".join(["You can call these tools:", *lines])


def _inlined(root: dict[str, Any]) -> dict[str, Any]:
    left = _MAX_EXPANSIONS

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        nonlocal left
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            rest = {key: value for key, value in node.items() if key != "$ref"}
            target = walk.target(root, reference)
            if reference in within or not left or target is None:
                name = reference.rpartition("/")[2].strip("#") or "set of arguments"
                return {"type": "object", "description": f"Another {name}.", **rest}
            left -= 1
            return expand({**target, **rest}, (*within, reference))
        return {
            key: {name: expand(field, within) for name, field in value.items()}
            if key == "properties" and isinstance(value, dict)
            else (value if key in _DATA else expand(value, within))
            for key, value in node.items()
            if key not in DEFINITIONS
        }

    return dict(expand(root, ("#",)))


def _completed(schema: Any) -> dict[str, Any]:
    node = dict(schema) if isinstance(schema, dict) else {}
    branches = [node, *node.get("anyOf", ()), *node.get("oneOf", ())]
    kinds = [branch.get("type") for branch in branches if isinstance(branch, dict)]
    kinds = [one for kind in kinds for one in (kind if isinstance(kind, list) else [kind])]
    node["type"] = next((kind for kind in kinds if kind not in (None, "null")), "string")
    node.setdefault("description", "")
    if node["type"] == "array":
        node["items"] = _completed(node.get("items"))
    elif node["type"] == "object":
        fields = node.get("properties", {})
        node["properties"] = {name: _completed(field) for name, field in fields.items()}
        node.setdefault("required", [])
        node["additionalProperties"] = _completed(node.get("additionalProperties"))
    return node


class HiddenParameters:
    def __init__(self, render: Callable[[Definition], str]) -> None:
        """`render` gives the prompt for one tool."""
        self._render = render
        self._hidden = functools.lru_cache(2 * MAX_TOOLS)(self._find_hidden)

    def described(self, function: Definition) -> Definition:
        """What is hidden joins the parameter's description or, failing that, the tool's."""
        if self._shows_all:
            return function
        parameters, notes = function["parameters"], [function["description"]]
        fields = dict(parameters["properties"])
        for name, wholly in self._hidden(json.dumps(parameters)).items():
            field = fields[name]
            if wholly:
                optional = "" if name in parameters.get("required", ()) else " (optional)"
                notes.append(f"Parameter {name}{optional}: {_json(field)}")
            else:
                inside = _json({key: it for key, it in field.items() if key != "description"})
                about = f"{field.get('description', '')} Schema: {inside}".lstrip()
                fields[name] = {**field, "description": about}
        return {
            **function,
            "description": " ".join(filter(None, notes)),
            "parameters": {**parameters, "properties": fields},
        }

    @functools.cached_property
    def _shows_all(self) -> bool:
        """Templates that print a schema as JSON need no check for each tool."""
        try:
            return not self._hidden(json.dumps(_AWKWARD))
        except TemplateError:
            return False

    def _find_hidden(self, text: str) -> dict[str, bool]:
        """For each parameter with a hidden part, whether all of it is hidden."""
        parameters = json.loads(text)
        fields = parameters["properties"]
        words = {
            name: _mark(field, f"zq{index}x")
            for index, (name, field) in enumerate(fields.items())
            if isinstance(field, dict)
        }
        rendered = self._render({"name": "tool", "description": "Tool.", "parameters": parameters})
        return {
            name: own[0] not in rendered
            for name, own in words.items()
            if not all(word in rendered for word in own)
        }


def _mark(field: dict[str, Any], prefix: str) -> list[str]:
    """Puts an odd word in each part of `field`. The first one returned is its description."""
    words: list[str] = []

    def word() -> str:
        words.append(f"{prefix}{len(words)}qz")
        return words[-1]

    field["description"] = word()
    nodes: list[Any] = [field]
    while nodes:
        node = nodes.pop()
        if isinstance(node, list):
            nodes += node
        if not isinstance(node, dict):
            continue
        members = node.get("enum")
        if isinstance(members, list) and members and isinstance(members[0], str):
            members[0] = word()
        inner = node["properties"] if isinstance(node.get("properties"), dict) else {}
        for name, it in list(inner.items()):
            if isinstance(it, dict) and (name in _KEYWORDS or it.get("description")):
                it["description"] = word()
            else:
                inner[word()] = inner.pop(name)
        keys = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
        nodes += [*inner.values(), *map(node.get, keys)]
    return words


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


# Without a description, a model takes a field for one that it has to fill.
_IF_ANY = "The {} mentioned in the request, if any."
_NULL = {"type": "null"}


def as_shown(schema: dict[str, Any]) -> dict[str, Any]:
    """A class's schema in the style of the tools that models are trained on."""
    shown = {key: it for key, it in _plain(schema).items() if key not in ("title", "description")}
    return {"type": "object", "properties": {}, **shown, "required": shown.get("required", [])}


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_plain, node))
    if not isinstance(node, dict):
        return node
    node = node | {key: _plain(node[key]) for key in node.keys() & {"items", "anyOf", "oneOf"}}
    for key in DEFINITIONS:
        if isinstance(node.get(key), dict):
            node[key] = {name: _plain(it) for name, it in node[key].items()}
    if isinstance(fields := node.get("properties"), dict):
        required = node["required"] if isinstance(node.get("required"), list) else []
        node["properties"] = {
            name: _field(name, _plain(field), name in required)
            if isinstance(field, dict)
            else field
            for name, field in fields.items()
        }
    return node


def _field(name: str, field: dict[str, Any], required: bool) -> dict[str, Any]:
    words = name.replace("_", " ")
    if str(field.get("title")).casefold() == words.strip().casefold():
        del field["title"]
    defaulted = field.get("default") is not None
    if not defaulted:
        field.pop("default", None)
    field, nullable = _without_null(field)
    if nullable and (required or defaulted):
        kind = field.get("type")
        notes = {key: field.pop(key) for key in ("description", "default") if key in field}
        typed = isinstance(kind, str) and "enum" not in field
        field = ({**field, "type": [kind, "null"]} if typed else {"anyOf": [field, _NULL]}) | notes
    judged = "enum" in field or "$ref" in field or field.get("type") == "boolean"
    if (nullable or not required) and not (judged or field.get("description")):
        field["description"] = _IF_ANY.format(words)
    return field


def _without_null(field: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """For a field that is one thing or null: that thing, and True."""
    branches, kinds = field.get("anyOf"), field.get("type")
    if isinstance(branches, list) and len(branches) == 2 and _NULL in branches:
        other = branches[branches[0] == _NULL]
        if isinstance(other, dict):
            return other | {key: it for key, it in field.items() if key != "anyOf"}, True
    if isinstance(kinds, list) and len(kinds) == 2 and "null" in kinds:
        return {**field, "type": kinds[kinds[0] == "null"]}, True
    return field, False
