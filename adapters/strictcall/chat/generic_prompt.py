"""The wording of the generic dialect. `benchmarks/` scores it; change it by that score."""

import dataclasses
import itertools
import json
from collections.abc import Sequence

from strictcall.grammar.schema import schema_of
from strictcall.messages import Message, Tool, ToolCall

SYSTEM = "You turn requests into function calls."
NO_ACTION = {"name": "reply", "description": "Greetings, thanks and small talk."}

# A description stands before its name, which is spelled as in a call: a small model finds the
# words of the request and copies what follows them.
FUNCTION_TEMPLATE = """\
{% for tool in tools %}
{{ tool.description }}
Call: {{ tool.name }}
{% if tool.fields %}
{{ tool.fields | indent(2, true) }}
{% endif %}

{% endfor %}
{% if no_action %}
{{ no_action.description }}
Call: {{ no_action.name }}

{% endif %}
"""
REQUEST = "Request: "
RESULT = "Result: "


def _tool(name: str, description: str, **fields: tuple[str, str]) -> Tool:
    properties = {key: {"type": kind, "description": text} for key, (kind, text) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(fields)[:2]}
    return Tool(name, description, schema_of(schema))


def _calling(name: str, **arguments: object) -> Message:
    return Message("assistant", tool_calls=(ToolCall("example", name, json.dumps(arguments)),))


def worked_example(*, with_text: bool) -> tuple[tuple[Tool, ...], tuple[Message, ...]]:
    """A conversation that goes before the real one, and its tools."""
    tools = (
        _tool(
            "book_table",
            "Reserve a table at a restaurant.",
            restaurant=("string", "The name of the restaurant."),
            guests=("integer", "The number of guests."),
            note=("string", "A note for the staff."),
        ),
        _tool(
            "paint_needed",
            "Work out the paint needed for a wall.",
            width=("number", "The width in metres."),
            colour=("string", "The colour of the paint."),
            coats=("integer", "The number of coats. Default is 1."),
        ),
    )
    text = (Message("user", "Thank you!"), Message("assistant", "You are welcome."))
    result = (Message("tool", "7"), Message("assistant", "You need 7 litres of green paint."))
    return tools, (
        Message("user", "Reserve a table for four at the Blue Door."),
        _calling("book_table", restaurant="Blue Door", guests=4),
        *(text if with_text else ()),
        Message("user", "How much green paint do I need for 2 coats on a wall 3.5 metres wide?"),
        _calling("paint_needed", width=3.5, colour="green", coats=2),
        *(result if with_text else ()),
    )


_ANSWER_EXAMPLE = (
    Message(
        "user",
        "Answer in JSON:\nrestaurant (string)\nguests (integer)\nreason (string): why to go\n\n"
        f"{REQUEST}Reserve a table for four at the Blue Door.",
    ),
    Message(
        "assistant", '{"restaurant": "Blue Door", "guests": 4, "reason": "The fish is fresh."}'
    ),
)


def with_answer_note(turns: Sequence[Message], note: str) -> list[Message]:
    """Shows a response schema after an example, without which a small model never ends a string."""
    system = list(itertools.takewhile(lambda turn: turn.role == "system", turns))
    rest = list(turns[len(system) :])
    first = rest.pop(0) if rest and rest[0].role == "user" else Message("user")
    asking = dataclasses.replace(first, content=f"{note}\n\n{REQUEST}{first.content}")
    return [
        *(system or [Message("system", "You answer in JSON.")]),
        *_ANSWER_EXAMPLE,
        asking,
        *rest,
    ]
