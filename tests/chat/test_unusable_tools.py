"""A tool whose schema is unusable leaves the other tools and the answer usable."""

import httpx
import pytest
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, Field

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from strictcall.tools import parse_tool
from tests.chat.replies import STRING, load, made, message, tool
from tests.chat.test_parser import written
from tests.chat.test_repairs import template
from tests.support.http import serving
from tests.support.shop import user
from tests.support.tiny import write_tiny_model

FILM = tool("find_film", ["title"], title=STRING)
SEATS = tool("buy_seats", ["count"], count={"type": "integer", "enum": ["1", "2", "3"]})
CALL = '<tool_call>{"name": "find_film", "arguments": {"title": "Arrival"}}</tool_call>'
ASK = "Find the film Arrival."
WARNING = "Tool 'buy_seats' cannot be called.*/count"


def test_a_real_model_calls_the_other_tool(granite):
    with pytest.warns(UserWarning, match=WARNING):
        reply = message(granite, user(ASK), tools=[FILM, SEATS], max_tokens=40)
    assert made(reply) == [("find_film", {"title": "Arrival"})]


@pytest.mark.parametrize("dialect", [None, "generic"])
@pytest.mark.parametrize("count", [{"enum": []}, {"anyOf": 3}, {"$ref": "#/nowhere"}])
def test_it_is_shown_and_the_model_may_answer(script, tmp_path, dialect, count):
    script.say(("Hello.", "Call: reply: Hello."))
    model = load(tmp_path, template(), dialect=dialect)
    with pytest.warns(UserWarning, match=WARNING):
        assert (
            message(model, tools=[tool("buy_seats", ["count"], count=count)])["content"] == "Hello."
        )
    assert "Does buy_seats." in script.prompts[0] and "count" in script.prompts[0]


@pytest.mark.parametrize("tools", [[SEATS], [FILM, SEATS]])
@pytest.mark.parametrize("dialect", [None, "generic"])
@pytest.mark.filterwarnings("ignore:Tool 'buy_seats'")
def test_a_call_to_it_fails_with_the_cause(script, tmp_path, dialect, tools):
    model = load(tmp_path, template(), dialect=dialect)
    script.say(written(model.dialect, [("buy_seats", {"count": 2})]))
    with pytest.raises(strictcall.ConflictError, match=r"buy_seats.*cannot be called.*/count"):
        message(model, tools=tools, max_tokens=120)


@pytest.mark.parametrize(("tools", "choice"), [([SEATS], "required"), ([FILM, SEATS], "buy_seats")])
def test_it_is_an_error_where_the_reply_has_to_call_it(tiny, tools, choice):
    with pytest.raises(strictcall.SchemaError, match=r"Tool 'buy_seats'.*unsatisfiable"):
        message(tiny, tools=tools, tool_choice=choice)


def test_what_frameworks_are_shown_of_it_is_unusable_too():
    shown = parse_tool(SEATS).schema.json_schema
    assert parse_tool({"name": "buy_seats", "parameters": shown}).problem


def test_both_frameworks_and_the_server_call_the_other_tool(script, tmp_path):
    class Seats(BaseModel):
        count: int = Field(ge=3, le=1)

    def find_film(title: str): ...

    path = str(write_tiny_model(tmp_path / "tiny.gguf", template=template()))
    script.say(CALL)
    with pytest.warns(UserWarning, match=WARNING):
        asked = ChatLlamaCpp(model_path=path).bind_tools([FILM, SEATS]).invoke(ASK)
    assert [call["name"] for call in asked.tool_calls] == ["find_film"]

    llm, seats = LlamaCPP(model_path=path), {"name": "buy_seats", "fn_schema": Seats}
    tools = [FunctionTool.from_defaults(find_film), FunctionTool.from_defaults(print, **seats)]
    with pytest.warns(UserWarning, match=WARNING):
        response = llm.chat_with_tools(tools, ASK, tool_required=True)
    assert [call.tool_name for call in llm.get_tool_calls_from_response(response)] == ["find_film"]

    with strictcall.Model(path) as model, serving(model) as url:
        body = {"messages": user(ASK), "tools": [FILM, SEATS]}
        completion = httpx.post(f"{url}/chat/completions", json=body).json()
    assert made(completion["choices"][0]["message"]) == [("find_film", {"title": "Arrival"})]
    assert "buy_seats" in str(completion["warnings"])
