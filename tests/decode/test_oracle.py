"""The oracle is what the model writes with no grammar, which here is its script.

If that is valid, the reply equals it. If not, the reply is its one valid reading, or a conflict.
"""

import json
import random

import pytest

import strictcall
from strictcall.messages import ToolCall
from tests.chat import corpus
from tests.chat.replies import Writer, load
from tests.decode.test_calls import FAMILIES
from tests.support.shop import user

TEXT = {"type": "string"}
CONFLICT = object()
# A schema, values that it takes, pairs of a spelling and its one reading, and values with none.
KINDS = [
    (TEXT, ["tea", 'a "b", c', "x\ny", "C:\\new", "it's"], [], []),
    ({"type": ["string", "null"]}, ["tea", None, "Unknown"], [], []),
    ({"type": "integer", "maximum": 300}, [7, 250, -3], [("12", 12)], [640, 2.5, "many", 3001]),
    ({"type": "number", "minimum": 0}, [0.5, 1250], [("1,250.50", 1250.5)], [-18, "lots"]),
    ({"type": "boolean"}, [True, False], [("Yes", True)], ["maybe"]),
    ({"enum": ["USD", "EUR", "EURO"]}, ["EUR", "EURO"], [("usd", "USD")], ["NOK", "USDC", "EU"]),
    ({"enum": ["at 09:00", "by 15:00"]}, ["by 15:00"], [], ["by 16:00", "at 09:00 sharp"]),
    ({"type": "string", "pattern": r"^A-\d{4}$"}, ["A-1001"], [], ["B-1001", "A-17", "A-100100"]),
    ({"type": "string", "maxLength": 6}, ["lamp"], [], ["lampshade", "a lamp post"]),
    (
        {"type": "string", "format": "date"},
        ["2024-03-14"],
        [("14 March 2024", "2024-03-14")],
        ["soon"],
    ),
]
CHANGES = ("none", "order", "spelling", "value", "extra", "missing", "null", "items")
# It holds the word that would otherwise stand for null.
ASKED = "Set it to Unknown."


def case(draw, change):
    """A schema, what the model writes, and what has to come of it."""
    fitting = [it for it in KINDS if it[{"spelling": 2, "value": 3}.get(change, 1)]]
    kinds = {"first": draw.choice(KINDS), "key": draw.choice(fitting), "key2": draw.choice(KINDS)}
    kinds = dict(draw.sample(list(kinds.items()), 3))
    item = draw.choice(KINDS[2:6])
    properties = {key: kind[0] for key, kind in kinds.items()}
    properties["list"] = {"type": "array", "items": item[0], "maxItems": 2}
    required = [key for key in properties if draw.random() < 0.7]
    written = {key: draw.choice(kind[1]) for key, kind in kinds.items()}
    written["list"] = [draw.choice(item[1]) for _ in range(draw.choice([1, 2]))]
    expected, takes_null = dict(written), "null" in str(properties["key"])
    if change == "order":
        written = dict(reversed(written.items()))
    elif change == "spelling":
        written["key"], expected["key"] = draw.choice(kinds["key"][2])
    elif change == "value":
        written["key"], expected = draw.choice(kinds["key"][3]), CONFLICT
    elif change == "extra":
        extra = (draw.choice(["dry_run", "ke", "key3", "list_"]), True)
        members = list(written.items())
        members.insert(draw.randrange(5), extra)
        written, expected = dict(members), CONFLICT
    elif change == "missing":
        required = [*{*required, "key"}]
        del written["key"]
        expected = expected | {"key": None} if takes_null else CONFLICT
    elif change == "null":
        properties["key"], required = {"type": "integer"}, [it for it in required if it != "key"]
        written["key"] = None
        del expected["key"]
    elif change == "items":
        written["list"], expected = [item[1][0]] * 3, CONFLICT
    return {"type": "object", "properties": properties, "required": required}, written, expected


def outcome(model, **fields):
    fields |= {"temperature": 0, "on_conflict": "raise", "max_tokens": 700}
    try:
        (choice,) = model.create_chat_completion(user(ASKED), **fields)["choices"]
    except strictcall.ConflictError:
        return CONFLICT
    if choice["finish_reason"] == "length":
        return choice
    calls = choice["message"].get("tool_calls")
    if not calls:
        return json.loads(choice["message"]["content"])
    return [(it["function"]["name"], json.loads(it["function"]["arguments"])) for it in calls]


def function(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.mark.parametrize(
    "name", [*FAMILIES, "openbmb-MiniCPM5-1B", "microsoft-Phi-3.5-mini-instruct"]
)
@pytest.mark.usefixtures("values_given")
def test_a_call_is_what_the_model_wrote_or_a_conflict(script, tmp_path, name):
    model, draw = load(tmp_path, corpus.template(name)), random.Random(name)
    dialect = model._runtime.dialect

    def say(tools, called, arguments):
        if dialect.native:
            script.say(
                Writer(model, corpus.template(name)).reply([(called, arguments)], tools=tools)
            )
        else:
            script.say(dialect.write_calls([ToolCall("", called, json.dumps(arguments))]))

    for change in CHANGES:
        schema, written, expected = case(draw, change)
        say(tools := [function("send", schema)], "send", written)
        expected = expected if expected is CONFLICT else [("send", expected)]
        assert outcome(model, tools=tools) == expected, (change, written, schema)
    tools = [function(it, {"type": "object", "properties": {}}) for it in ("cancel_order", "mail")]
    for other in ("get_order", "cancel_order_preview", "cancel", "mailbox"):
        say([*tools, function(other, {"type": "object", "properties": {}})], other, {})
        # Where only a known name opens a call, another one is text.
        assert outcome(model, tools=tools) in (CONFLICT, {"name": other, "parameters": {}}), other


@pytest.mark.parametrize(
    "layout", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=["plain", "indented", "compact"]
)
def test_an_answer_is_what_the_model_wrote_or_a_conflict(script, scripted, layout):
    draw = random.Random(str(layout))
    for change in CHANGES:
        schema, written, expected = case(draw, change)
        script.say(json.dumps(written, **layout))
        found = outcome(scripted, response_format=strictcall.JsonSchema(schema))
        assert found == expected, (change, written, schema)
