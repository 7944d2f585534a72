"""Conversations shaped after public bug reports about other wrappers."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, count_stock


def names(reply):
    return [made["name"] for made in reply.tool_calls]


def test_auto_picks_a_tool(llm):
    model = llm.bind_tools(TOOLS, tool_choice="auto", on_conflict="allow")
    reply = model.invoke("When does the harbour branch open?")
    assert names(reply) == ["opening_hours"]


@pytest.mark.parametrize("choice", ["required", "any"])
def test_required_among_two(llm, choice):
    reply = llm.bind_tools(TOOLS, tool_choice=choice).invoke("How many kettles do we have?")
    assert reply.tool_calls
    assert set(names(reply)) <= {"count_stock", "opening_hours"}


def test_same_tool_twice(script, clever):
    script.say(calls(*(("count_stock", {"product": it}) for it in ("kettle", "toaster"))))
    reply = clever.bind_tools([count_stock]).invoke("Count the kettles and also the toasters.")
    assert [made["args"]["product"] for made in reply.tool_calls] == ["kettle", "toaster"]
    assert len({made["id"] for made in reply.tool_calls}) == 2


def test_description_reaches_prompt(script, clever):
    about = {"op_a": "Convert pounds to kilograms.", "op_b": "Convert miles to kilometres."}
    parameters = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
    tools = [{"name": name, "description": about[name], "parameters": parameters} for name in about]
    script.say(call("op_b", x=12))
    assert names(clever.bind_tools(tools).invoke("Turn 12 miles into kilometres.")) == ["op_b"]
    assert all(text in script.prompts[0] for text in about.values())


def test_tools_plus_response_format(script, clever):
    fields = {"product": {"type": "string"}, "units": {"type": "integer"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    report = {"product": "kettle", "units": 4173}
    model = clever.bind_tools(
        [count_stock],
        response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema}},
    )
    script.say(call("count_stock", product="kettle"), (answer("Many."), answer(json.dumps(report))))
    ask = HumanMessage("Look up how many kettles we have, then report it.")
    first = model.invoke([ask])
    result = ToolMessage("4173", tool_call_id=first.tool_calls[0]["id"])
    assert json.loads(model.invoke([ask, first, result]).text) == report


def test_answer_after_result(script, clever):
    made = {"id": "call_1", "name": "count_stock", "args": {"product": "kettle"}}
    history = [
        HumanMessage("How many kettles do we have?"),
        AIMessage("", tool_calls=[made]),
        ToolMessage("4173", tool_call_id="call_1"),
    ]
    script.say(answer("We have 4173."))
    reply = clever.bind_tools([count_stock]).invoke(history)
    assert (reply.text, reply.tool_calls) == ("We have 4173.", [])
    assert call("count_stock", product="kettle") in script.prompts[0]
    assert "4173" in script.prompts[0]


def test_no_tool_needed(llm):
    model, thanks = llm.bind_tools([count_stock], max_tokens=20), "Thanks, that is all for today."
    for parts in ([model.invoke(thanks)], list(model.stream(thanks))):
        text = "".join(part.text for part in parts)
        assert text
        assert not any(part.tool_calls for part in parts)
        assert "{" not in text
        assert answer("").strip() not in text


def test_structured_never_none(llm):
    class Capital(BaseModel):
        city: str
        country: str

    ask = "Lisbon is the capital of Portugal."
    found = llm.with_structured_output(Capital).invoke(ask)
    assert isinstance(found, Capital)
    assert Capital(**llm.with_structured_output(Capital.model_json_schema()).invoke(ask))
