import pytest
from langchain_core.tools import tool

import strictcall
from langchain_strictcall import ChatLlamaCpp
from tests.support.generic import call
from tests.support.shop import TOOLS, Order


@pytest.fixture
def llm(starter):
    return ChatLlamaCpp(model_path=starter.model_path, temperature=0)


def test_structured_output_on_the_starter_model(llm):
    order = llm.with_structured_output(Order).invoke("Send 12 kettles to Lisbon")
    assert (type(order), order.quantity, order.city) == (Order, 12, "Lisbon")


def test_tool_call_on_the_starter_model(llm):
    reply = llm.bind_tools([tool(function) for function in TOOLS]).invoke(
        "How many kettles are left?"
    )
    assert [made["name"] for made in reply.tool_calls] == ["count_stock"]
    assert reply.response_metadata["timings"]["forced_tokens"] > 0


def test_a_cut_call_raises_streamed_or_not(script, starter_path):
    script.say(call("count_stock", product="kettle " * 30))
    llm = ChatLlamaCpp(model_path=starter_path, max_tokens=20).bind_tools(TOOLS, tool_choice="any")
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        llm.invoke("Kettles?")
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        list(llm.stream("Kettles?"))
