"""An agent that must end in a typed answer is never forced into a tool that acts."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from llama_index.core.agent.workflow import FunctionAgent
from pydantic import BaseModel, Field

from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import answer, call
from tests.support.shop import user

SAID = {"message": "Hello!", "cancelled": False}
GREETS = ("Hello!", call("cancel_order", order_id="12345"), answer("Hello!"))
RESOLVES = (GREETS[1], call("Resolution", **SAID), answer(json.dumps(SAID)), json.dumps(SAID))


class Resolution(BaseModel):
    """The outcome for the customer."""

    message: str
    cancelled: bool


class Escalation(BaseModel):
    team: str


@pytest.fixture
def cancel_order():
    def cancel_order(order_id: str = Field(pattern=r"^\d+$|^A-\d+$")) -> str:
        """Cancel an order."""
        cancel_order.made.append(order_id)
        return f"Order {order_id} is cancelled."

    cancel_order.made = []
    return cancel_order


@pytest.mark.parametrize(
    "strategy", [ProviderStrategy, ToolStrategy, lambda it: ToolStrategy(Escalation | it)]
)
async def test_create_agent(script, tiny_path, cancel_order, strategy):
    script.say(lambda prompt: RESOLVES if answer("Hello!") in prompt else GREETS)
    llm, ask = ChatLlamaCpp(model=tiny_path), {"messages": "Hi"}
    agent = create_agent(llm, [cancel_order], response_format=strategy(Resolution))
    *_, (_, streamed) = agent.stream(ask, stream_mode=["messages", "values"])
    for state in (agent.invoke(ask), await agent.ainvoke(ask), streamed):
        assert state["structured_response"] == Resolution(**SAID)
    assert cancel_order.made == []


@pytest.mark.parametrize("strategy", [ProviderStrategy, ToolStrategy])
def test_what_a_told_model_says_becomes_the_answer(script, tiny_path, cancel_order, strategy):
    script.say(tuple(call("cancel_order", order_id=it) for it in ("B-1", "A-1")), GREETS, RESOLVES)
    llm = ChatLlamaCpp(model=tiny_path)
    agent = create_agent(llm, [cancel_order], response_format=strategy(Resolution))
    state = agent.invoke({"messages": "Cancel B-1."})
    assert (state["structured_response"], cancel_order.made) == (Resolution(**SAID), [])
    assert state["messages"][1].response_metadata["conflicts"][0]["wanted"] == "B-1"
    assert "refused" in script.prompts[2]


async def test_function_agent(script, tiny_path, cancel_order):
    script.say(GREETS, RESOLVES)
    llm = LlamaCPP(model=tiny_path)
    result = await FunctionAgent(tools=[cancel_order], llm=llm, output_cls=Resolution).run("Hi")
    assert (result.structured_response, cancel_order.made) == (SAID, [])


def test_a_response_format_is_no_reason_to_call(granite, cancel_order):
    for asked in ("Hello!", "Please cancel it."):
        fields = {"tools": [cancel_order], "response_format": Resolution, "temperature": 0}
        (choice,) = granite.create_chat_completion(user(asked), **fields)["choices"]
        assert Resolution.model_validate_json(choice["message"]["content"]).message


@pytest.mark.parametrize("strategy", [ProviderStrategy, ToolStrategy])
def test_granite_cancels_only_an_order_that_is_named(granite, strategy):
    def cancel_order(order_id: str) -> str:
        """Cancel an order."""
        made.append(order_id)
        return f"Order {order_id} is cancelled."

    llm, made = ChatLlamaCpp(client=granite, temperature=0, max_tokens=80), []
    agent = create_agent(llm, [cancel_order], response_format=strategy(Resolution))
    asked = ("Hello!", "Cancel my order.", "Cancel order A-1001.")
    results = [agent.invoke({"messages": it})["structured_response"] for it in asked]
    assert (made, [it.cancelled for it in results]) == (["A-1001"], [False, False, True])
