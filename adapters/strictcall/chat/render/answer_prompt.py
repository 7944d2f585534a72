"""How a model is asked for a structured answer. `benchmarks.answers` scores it; change it by that.

In a call, a model that was trained for tools copies what it is told and leaves out the rest. In
plain JSON it says what it thinks. So a form with many blanks is offered as a tool, with a call to
it opened in the prompt, and any other schema is shown as a note.
"""

import dataclasses
import re
from typing import Any

from strictcall.chat.dialect import Dialect, Notation, fill
from strictcall.chat.render import history
from strictcall.chat.render.generic_prompt import with_answer_note
from strictcall.chat.render.schema_text import describe_fields
from strictcall.chat.reply.layout import opening_bracket
from strictcall.messages import Message, Request, ToolCall
from strictcall.schema import Schema
from strictcall.schema.shapes import Member, Number, Object, String
from strictcall.schema.solve.prune import reachable
from strictcall.tools import Tool

_CONTAINERS = {"object", "array"}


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


def as_call(turn: Message, tool: Tool) -> Message:
    """An example's turn, where the answer is asked for as a call to `tool`."""
    if turn.role != "assistant":
        return turn
    return Message("assistant", tool_calls=(ToolCall("call00001", tool.name, turn.content),))


def with_schema(
    turns: list[Message], schema: dict[str, Any], request: Request, dialect: Dialect
) -> list[Message]:
    """The conversation with a note that shows the answer's schema."""
    lead = "Give the final answer in JSON:" if request.tools and dialect.native else None
    lines = [lead or "Answer in JSON:", schema.get("description"), describe_fields(schema)]
    note = "\n".join(str(line) for line in lines if line)
    # A small model takes the note for a reason to call a tool, so it sees it only once it answers.
    if request.allows_prose:
        return turns
    # In the system turn, a second request's note would cost it the cached conversation.
    if dialect.native and not turns[-1].added:
        return history.with_system_note(turns, note)
    # The user's own examples take the place of ours.
    if request.examples and not request.tools:
        return history.with_system_note(turns, note)
    if not request.tools:
        return with_answer_note(turns, note)
    if turns[-1].role != "user":
        return [*turns, Message("user", note)]
    return [*turns[:-1], dataclasses.replace(turns[-1], content=f"{turns[-1].content}\n\n{note}")]


def may_answer_at_once(request: Request, dialect: Dialect) -> bool:
    """Whether a model that writes the typed answer unasked can be told from one that talks."""
    return dialect.native and not request.must_call and bool(opening_bracket(request.output))


def call_opening(dialect: Dialect, tool: Tool) -> str:
    return fill(dialect.section_open + dialect.call_open, name=tool.name, id="call00001", index="0")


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
