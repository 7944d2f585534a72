"""How a model is asked for a structured answer. `benchmarks.answers` scores it; change it by that.

In a call, a model that was trained for tools copies what it is told and leaves out the rest. In
plain JSON it says what it thinks. So a form with many blanks is offered as a tool, with a call to
it opened in the prompt, and any other schema is shown as a note.
"""

import dataclasses
import re
from typing import Any

from strictcall.chat.dialect import Dialect, Notation
from strictcall.chat.markup import fill
from strictcall.chat.render import history
from strictcall.chat.render.generic_prompt import with_answer_note
from strictcall.chat.render.schema_text import DEFINITIONS, describe_fields
from strictcall.chat.reply.layout import opening_bracket
from strictcall.messages import Message, Request
from strictcall.schema import Schema
from strictcall.schema.prune import reachable
from strictcall.schema.shapes import Member, Number, Object, String
from strictcall.tools import Tool

# Without a description, a model takes a field for one that it has to fill.
_IF_ANY = "The {} mentioned in the request, if any."
_AS_JSON = "Give that answer in JSON."
# A small model that is not shown its answer again writes another.
_AS_CALL = "Call {} with this answer:\n{}"
_CONTAINERS = {"object", "array"}
_NULL = {"type": "null"}


def answer_tool(request: Request, dialect: Dialect) -> Tool | None:
    """The tool whose arguments are the answer. None if the schema is to be shown as a note."""
    schema = request.output
    in_json = dialect.native and dialect.tags is None and dialect.notation == Notation()
    # Opening a call for the model would take away its turn to reason.
    if not in_json or dialect.reasoning or dialect.answer_open or request.tools:
        return None
    if not (isinstance(schema, Schema) and schema.root.types == {"object"}):
        return None
    if not _is_form(schema):
        return None
    title, about = (schema.json_schema.get(key) for key in ("title", "description"))
    name = re.sub(r"[^\w.-]+", "_", title)[:64] if isinstance(title, str) and title else "answer"
    return Tool(name, about if isinstance(about, str) else "", schema, ordered=True)


def with_schema(
    turns: list[Message], schema: dict[str, Any], request: Request, dialect: Dialect
) -> list[Message]:
    """The conversation with a note that shows the answer's schema."""
    lead = "Give the final answer in JSON:" if request.tools and dialect.native else None
    lines = [lead or "Answer in JSON:", schema.get("description"), describe_fields(schema)]
    note = "\n".join(str(line) for line in lines if line)
    if dialect.native:
        return history.with_system_note(turns, note)
    if not request.tools:
        return with_answer_note(turns, note)
    # A model that was not trained for tools takes the note for a reason to call one.
    if allows_prose(request):
        return turns
    if turns[-1].role != "user":
        return [*turns, Message("user", note)]
    return [*turns[:-1], dataclasses.replace(turns[-1], content=f"{turns[-1].content}\n\n{note}")]


def allows_prose(request: Request) -> bool:
    """Whether the model may answer in its own words, and be asked for the typed answer after.

    Where it has tools that act, a model that is denied its words would call one of them instead.
    """
    tools = request.callable_tools
    if request.options.prefill or all(tool.is_result for tool in tools):
        return False
    if request.must_call:
        return any(tool.is_result for tool in tools)
    return request.output is not None


def may_answer_at_once(request: Request, dialect: Dialect) -> bool:
    """Whether the typed answer may stand beside prose: it is shown, and can be told from prose."""
    return dialect.native and not request.must_call and bool(opening_bracket(request.output))


def typed_answer(request: Request, prose: str) -> Request:
    """Asks for what the model said in `prose`, in the request's type. No tool can act in it."""
    assert not isinstance(request.prompt, str)
    results = tuple(tool for tool in request.callable_tools if tool.is_result)
    if not request.must_call:
        request, ask = dataclasses.replace(request, tool_choice="none"), _AS_JSON
    else:
        ask = _AS_CALL.format(" or ".join(tool.name for tool in results), prose)
        if len(results) == 1:
            request = dataclasses.replace(request, tool_choice=results[0])
        else:
            request = dataclasses.replace(request, tools=results, parallel_calls=False)
    turns = (Message("assistant", prose), Message("user", ask)) if prose else ()
    return dataclasses.replace(request, prompt=(*request.prompt, *turns))


def call_opening(dialect: Dialect, tool: Tool) -> str:
    return fill(dialect.section_open + dialect.call_open, name=tool.name, id="call00001", index="0")


def as_shown(schema: dict[str, Any]) -> dict[str, Any]:
    """A class's schema in the style of the tools that models are trained on."""
    shown = {key: it for key, it in _plain(schema).items() if key not in ("title", "description")}
    return {"type": "object", "properties": {}, **shown, "required": shown.get("required", [])}


def _is_form(schema: Schema) -> bool:
    """Whether over two thirds of the plain fields are blanks that a text may leave unfilled."""
    shapes = (shape for value in reachable(schema.root) for shape in value.shapes)
    members = [it for shape in shapes if isinstance(shape, Object) for it in shape.members]
    blanks = list(map(_is_blank, (it for it in members if not it.value.types & _CONTAINERS)))
    return sum(blanks) > 1 and 3 * sum(blanks) > 2 * len(blanks)


def _is_blank(member: Member) -> bool:
    """A choice or a flag is judged, not found. In a call, a required key is never left null."""
    open_ended = any(
        isinstance(shape, Number) or (isinstance(shape, String) and shape.choices is None)
        for shape in member.value.shapes
    )
    return open_ended and not member.required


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
