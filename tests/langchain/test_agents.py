import json
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from pydantic import BaseModel

import strictcall
from langchain_strictcall import ChatLlamaCpp
from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, user


class Report(BaseModel):
    product: str
    units: int = 0


REPORT = {"product": "kettle", "units": 4173}
ASK = {"messages": user("How many kettles are left?")}


def test_granite_runs_two_tools_and_answers(granite):
    agent = create_agent(ChatLlamaCpp(client=granite, temperature=0, max_tokens=200), TOOLS)
    ask = {"messages": user("Check the stock of lamps and the hours of the north branch.")}
    messages = agent.invoke(ask, {"recursion_limit": 8})["messages"]
    results = {message.name: message.content for message in messages if message.type == "tool"}
    assert results == {"count_stock": "4173", "opening_hours": "9 to 17"}
    assert "4173" in messages[-1].text.replace(",", "")


@pytest.mark.parametrize("tools", [TOOLS, []])
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy, lambda schema: schema])
def test_response_format(script, clever, strategy, tools):
    text = answer(json.dumps(REPORT)) if tools else json.dumps(REPORT)
    final = call("Report", **REPORT) if strategy is ToolStrategy else text
    script.say(*[call("count_stock", product="kettle")] * bool(tools), (answer("Many."), final))
    state = create_agent(clever, tools, response_format=strategy(Report)).invoke(ASK)
    assert state["structured_response"] == Report(**REPORT)
    assert ("4173" in script.prompts[-1]) == bool(tools)


def test_tool_strategy_keeps_the_declared_order(script, clever):
    class Count(BaseModel):
        product: str
        units: int

    script.say((call("Count", units=1, product="lamp"), call("Count", **REPORT)))
    state = create_agent(clever, [], response_format=ToolStrategy(Count)).invoke(ASK)
    (made,) = state["messages"][1].tool_calls
    assert list(made["args"].items()) == [("product", "lamp"), ("units", 1)]


async def test_langgraph_streams_messages(script, clever):
    both = calls(("count_stock", {"product": "kettle"}), ("opening_hours", {"branch": "north"}))
    script.say(both, answer("We have 4173."))
    stream = create_agent(clever, TOOLS).astream(ASK, stream_mode="messages")
    parts = [message async for message, _ in stream]
    assert sorted(it.content for it in parts if it.type == "tool") == ["4173", "9 to 17"]
    texts = [it.text for it in parts if it.type == "AIMessageChunk" and it.text]
    assert len(texts) > 1
    assert "".join(texts) == "We have 4173."


def test_a_cut_call_is_never_run(script, clever):
    ran = []

    def remove(path: str):
        """Remove a folder."""
        ran.append(path)

    script.say(call("remove", path="/data/" + "old/" * 20))
    clever.max_tokens = 40
    with pytest.raises(strictcall.TruncatedError):
        list(create_agent(clever, [remove]).stream(ASK, stream_mode="messages"))
    assert not ran


async def test_tools_from_an_mcp_server(script, clever):
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_mcp_adapters.tools import load_mcp_tools

    server = str(Path(__file__).with_name("shop_mcp_server.py"))
    shop = {"transport": "stdio", "command": sys.executable, "args": [server]}
    lines = [{"product": "kettle", "quantity": 4172}, {"product": "lamp"}]
    script.say(call("total_units", lines=lines), answer("Done."))
    async with MultiServerMCPClient({"shop": shop}).session("shop") as session:
        state = await create_agent(clever, await load_mcp_tools(session)).ainvoke(ASK)
    assert [message.text for message in state["messages"][2:]] == ["4173", "Done."]
    assert "4173" in script.prompts[1]
