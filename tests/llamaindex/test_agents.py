import json

import pytest
from llama_index.core.agent.workflow import (
    AgentStream,
    AgentWorkflow,
    FunctionAgent,
    ReActAgent,
    ToolCallResult,
)
from pydantic import BaseModel

from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, count_stock


class Report(BaseModel):
    units: int


async def test_granite_runs_the_right_tool_and_answers(granite):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    llm = LlamaCPP(client=granite, temperature=0, max_new_tokens=100)
    run = FunctionAgent(tools=[count_stock, add], llm=llm).run("What is 19 plus 23?")
    results = [it.tool_output async for it in run.stream_events() if isinstance(it, ToolCallResult)]
    assert [result.raw_output for result in results] == [42]
    assert "42" in str(await run)


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.usefixtures("values_given")
async def test_function_agent(script, clever, streaming):
    both = calls(("count_stock", {"product": "kettle"}), ("opening_hours", {"branch": "north"}))
    script.say(both, answer("We have 4173."))
    run = FunctionAgent(tools=TOOLS, llm=clever, streaming=streaming).run("Go")
    deltas = [it.delta async for it in run.stream_events() if isinstance(it, AgentStream)]
    assert str(await run) == "We have 4173."
    assert "".join(deltas) == "We have 4173." * streaming
    for seen in (both, "4173", "9 to 17"):
        assert script.prompts[1].count(seen) == 1


async def test_initial_tool_choice_and_output_class(script, clever):
    script.say(
        (answer("No."), call("count_stock", product="kettle")),
        answer("We have 4173."),
        json.dumps({"units": 4173}),
    )
    agent = FunctionAgent(
        tools=TOOLS, llm=clever, initial_tool_choice="count_stock", output_cls=Report
    )
    result = await agent.run("Go")
    assert [made.tool_name for made in result.tool_calls] == ["count_stock"]
    assert result.get_pydantic_model(Report) == Report(units=4173)


async def test_an_agent_without_tools(script, clever):
    script.say("Hello.")
    assert str(await FunctionAgent(llm=clever).run("Hi")) == "Hello."


@pytest.mark.usefixtures("values_given")
async def test_agent_workflow_hands_off(script, clever):
    desk = FunctionAgent(name="desk", description="Greets.", llm=clever)
    store = FunctionAgent(name="store", description="Counts.", llm=clever, tools=[count_stock])
    script.say(
        call("handoff", to_agent="store", reason="Stock."),
        call("count_stock", product="kettle"),
        answer("We have 4173."),
    )
    result = await AgentWorkflow([desk, store], root_agent="desk").run("Kettles?")
    assert (str(result), result.current_agent_name) == ("We have 4173.", "store")
    chosen = AgentWorkflow.from_tools_or_functions(TOOLS, llm=clever).agents
    assert [type(agent) for agent in chosen.values()] == [FunctionAgent]


async def test_react_agent(script, clever):
    script.say(
        'Thought: Count.\nAction: count_stock\nAction Input: {"product": "kettle"}',
        "Thought: I can answer.\nAnswer: We have 4173.",
    )
    assert str(await ReActAgent(tools=TOOLS, llm=clever).run("Kettles?")) == "We have 4173."
    assert "Observation: 4173" in script.prompts[1]
