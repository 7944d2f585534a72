import json

import pytest
from langchain_classic.agents import (
    AgentExecutor,
    AgentType,
    create_openai_functions_agent,
    create_openai_tools_agent,
    initialize_agent,
)
from langchain_classic.chains import create_extraction_chain
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import StructuredTool, Tool, tool

from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, Order

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

QUESTION = "What is the weather in LA and SF?"
LEGACY = [AgentType.OPENAI_FUNCTIONS, AgentType.OPENAI_MULTI_FUNCTIONS]
PROMPT = ChatPromptTemplate([("human", "{input}"), ("placeholder", "{agent_scratchpad}")])


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    @tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return f"Sunny in {city}."

    return get_weather


@pytest.mark.parametrize("kind", LEGACY)
def test_the_starter_model_runs_the_weather_tool(llm, weather, asked, kind):
    initialize_agent([weather], llm, agent=kind, max_iterations=3).invoke(
        "What is the weather in LA?"
    )
    assert asked


@pytest.mark.parametrize("create", [create_openai_functions_agent, create_openai_tools_agent, None])
@pytest.mark.parametrize("is_async", [False, True])
async def test_one_call_a_turn(script, clever, weather, asked, create, is_async):
    script.say(call("get_weather", city="LA"), call("get_weather", city="SF"), answer("Sunny."))
    if create:
        executor = AgentExecutor(agent=create(clever, [weather], PROMPT), tools=[weather])
    else:
        executor = initialize_agent([weather], clever, agent=AgentType.OPENAI_FUNCTIONS)
    ask = {"input": QUESTION}
    result = await executor.ainvoke(ask) if is_async else executor.invoke(ask)
    assert (result["output"], asked) == ("Sunny.", ["LA", "SF"])
    for seen in (call("get_weather", city="LA"), "Sunny in LA.", "Sunny in SF."):
        assert script.prompts[-1].count(seen) == 1


@pytest.mark.parametrize("streaming", [False, True])
async def test_multi_functions(script, clever, weather, asked, streaming):
    def ship(order: Order, express: bool = False):
        return f"Shipped to {order.city}."

    tools = [
        weather,
        StructuredTool.from_function(ship, description="Ship an order."),
        Tool("web search", lambda text: f"Found {text}.", "Search."),
    ]
    first = calls(
        ("get_weather", {"city": "LA"}),
        ("ship", {"order": {"quantity": 1, "product": "lamp", "city": "Porto"}}),
        ("web search", {"tool_input": "SF"}),
    )
    # The wrong tool's arguments and no arguments both pass the agent's own schema.
    wrong = (call("get_weather", tool_input="LA"), call("get_weather"))
    script.say((*wrong, first), call("get_weather", city="SF"), answer("Sunny."))
    clever.streaming = streaming
    executor = initialize_agent(tools, clever, agent=AgentType.OPENAI_MULTI_FUNCTIONS)
    assert ((await executor.ainvoke(QUESTION))["output"], asked) == ("Sunny.", ["LA", "SF"])
    for seen in (first, "Sunny in LA.", "Shipped to Porto.", "Found SF.", "Sunny in SF."):
        assert script.prompts[-1].count(seen) == 1


def test_a_string_tool_with_a_space_in_its_name(script, clever):
    script.say(call("web search", __arg1="SF"), answer("Foggy."))
    search = Tool("web search", lambda text: f"Found {text}.", "Search.")
    executor = initialize_agent([search], clever, agent=AgentType.OPENAI_FUNCTIONS)
    assert executor.invoke(QUESTION)["output"] == "Foggy."
    assert "Found SF." in script.prompts[-1]


def test_function_call_forces_a_function(script, clever):
    script.say((answer("No."), call("opening_hours", branch="north")))
    reply = clever.invoke("Go", functions=TOOLS, function_call={"name": "opening_hours"})
    made = reply.additional_kwargs["function_call"]
    assert (made["name"], json.loads(made["arguments"])) == ("opening_hours", {"branch": "north"})
    assert reply.response_metadata["finish_reason"] == "function_call"


def test_extraction_chain(script, clever):
    script.say(call("information_extraction", info=[{"city": "Lisbon"}]))
    chain = create_extraction_chain({"properties": {"city": {"type": "string"}}}, clever)
    assert chain.invoke("Send it to Lisbon")["text"] == [{"city": "Lisbon"}]
