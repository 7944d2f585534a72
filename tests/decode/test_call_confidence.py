"""Each call carries the confidence of its tool and of each argument."""

import json

import httpx
import pytest
from llama_index.core.tools import FunctionTool

from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.decode.test_calls import BENT, REFUND
from tests.server.test_every_format import Chat, Messages, Responses
from tests.support.generic import answer, call, calls
from tests.support.http import serving
from tests.support.shop import user

TWO = calls(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome", "days": 2}))
SURE = [
    {"tool": 1.0, "arguments": {"/city": 1.0}},
    {"tool": 1.0, "arguments": {"/city": 1.0, "/days": 1.0}},
]
ASKED = "Oslo, and Rome for 2 days?"


def weather(city: str, days: int = 1) -> str:
    """Give the weather in a city."""
    return "Rain"


def test_a_bent_argument_has_zero(scripted, script):
    script.say(BENT)
    response = scripted.create_chat_completion(user("Go"), tools=REFUND, on_conflict="allow")
    assert response["choices"][0]["confidences"] == [{"tool": 1.0, "arguments": {"/amount": 0.0}}]


def test_a_withdrawn_call_leaves_no_confidence(scripted, script):
    script.say(BENT, answer("That is too much."))
    response = scripted.create_chat_completion(user("Refund 250"), tools=REFUND)
    assert "confidences" not in response["choices"][0]


def test_a_stream_has_them_once(scripted, script):
    script.say(call("refund", amount=25))
    chunks = scripted.create_chat_completion(user("Refund 25"), tools=REFUND, stream=True)
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    found = [choice["confidences"] for choice in choices if "confidences" in choice]
    assert found == [[{"tool": 1.0, "arguments": {"/amount": 1.0}}]]


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_langchain(script, starter_path, version):
    script.say(TWO)
    llm = ChatLlamaCpp(model_path=starter_path, output_version=version).bind_tools([weather])
    first, *rest = llm.stream(ASKED)
    for message in (llm.invoke(ASKED), llm.invoke(ASKED, stream=True), sum(rest, first)):
        assert message.response_metadata["confidences"] == SURE


def test_llamaindex(script, starter_path):
    script.say(TWO)
    llm, tools = LlamaCPP(model_path=starter_path), [FunctionTool.from_defaults(weather)]
    fields = {"user_msg": ASKED, "allow_parallel_tool_calls": True}
    *_, streamed = llm.stream_chat_with_tools(tools, **fields)
    for response in (llm.chat_with_tools(tools, **fields), streamed):
        assert response.additional_kwargs["confidences"] == SURE
        assert response.message.additional_kwargs["confidences"] == SURE


@pytest.mark.parametrize("api", [Chat(), Responses(), Messages()], ids=lambda it: it.path)
def test_every_format_of_the_server(scripted, script, api):
    script.say(call("count", product="kettles"))
    body = api.body("Any kettles?") | {"tools": [api.tool("count")], "on_overflow": "trim"}
    expected = [{"tool": 1.0, "arguments": {"/product": 1.0}}]
    with serving(scripted) as url:
        whole = httpx.post(url + api.path, json=body, timeout=60).json()
        streamed = httpx.post(url + api.path, json=body | {"stream": True}, timeout=60).text
    assert api.remarks(whole)["confidences"] == expected
    assert streamed.replace(" ", "").count(json.dumps(expected).replace(" ", "")) == 1


def test_granite_is_surer_of_a_given_value_than_of_a_vague_one(granite):
    def order(product: str, quantity: int) -> str:
        """Order a product from the supplier."""

    llm = ChatLlamaCpp(model_path=granite.model_path, temperature=0)
    llm = llm.bind_tools([order], tool_choice="order", parallel_tool_calls=False)
    given, vague = (
        llm.invoke(text).response_metadata["confidences"][0]["arguments"]["/quantity"]
        for text in ("Order 3 kettles.", "Order a few kettles.")
    )
    assert 0 < vague < given <= 1
