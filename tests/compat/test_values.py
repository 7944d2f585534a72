"""Numbers and times come through either framework as the model wrote them."""

import functools
import json
import operator
from datetime import datetime
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.tools import tool
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.program import FunctionCallingProgram
from pydantic import BaseModel, NaiveDatetime

from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import answer

GO = PromptTemplate("Go")
WRITTEN = {
    "amount": "1.234567890123456789",
    "fee": "100.10",
    "rate": "0.50",
    "account": "12345678901234567890123",
    "due": '"2027-01-05T15:00:00"',
    "booked": '"2027-01-04T09:30:00"',
}
JSON = "{" + ", ".join(f"{json.dumps(key)}: {it}" for key, it in WRITTEN.items()) + "}"
NUMBERS = (Decimal("1.234567890123456789"), Decimal("100.10"), 0.5, 12345678901234567890123)
MEANT = repr((*NUMBERS, datetime(2027, 1, 5, 15), datetime(2027, 1, 4, 9, 30)))


class Payment(BaseModel):
    amount: Decimal
    fee: Decimal | None
    rate: float
    account: int
    due: NaiveDatetime
    booked: datetime


def call(name):
    return f"Call: {name}({', '.join(f'{key}={it}' for key, it in WRITTEN.items())})"


def spelt(payment):
    return repr(tuple(dict(payment).values()))


@pytest.fixture
def pay(script):
    def pay(
        amount: Decimal,
        fee: Decimal | None,
        rate: float,
        account: int,
        due: NaiveDatetime,
        booked: datetime,
    ) -> str:
        """Pay someone."""
        pay.made.append((amount, fee, rate, account, due, booked))
        return "Paid."

    pay.made = []
    script.say(lambda prompt: answer("Done.") if "Paid." in prompt else call("pay"))
    return pay


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
async def test_with_structured_output(script, tiny_path, method):
    script.say((JSON, call("Payment")))
    llm = ChatLlamaCpp(model=tiny_path, cache=InMemoryCache())
    model = llm.with_structured_output(Payment, method=method)
    for payment in (
        model.invoke("Go"),
        await model.ainvoke("Go"),
        *model.batch(["Go on"]),
        list(model.stream("Go"))[-1],
    ):
        assert spelt(payment) == MEANT


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_a_json_schema_loses_no_digit(script, tiny_path, method):
    script.say((f'{{"n": {NUMBERS[0]}}}', f"Call: N(n={NUMBERS[0]})"))
    schema = {"title": "N", "properties": {"n": {"type": "number"}}, "type": "object"}
    model = ChatLlamaCpp(model=tiny_path).with_structured_output(schema, method=method)
    assert model.invoke("Go") == list(model.stream("Go"))[-1] == {"n": NUMBERS[0]}


@pytest.mark.parametrize("strategy", [ProviderStrategy, ToolStrategy])
def test_an_agents_response_format(script, tiny_path, strategy):
    script.say((JSON, call("Payment")))
    agent = create_agent(ChatLlamaCpp(model=tiny_path), response_format=strategy(Payment))
    *_, (_, streamed) = agent.stream({"messages": "Go"}, stream_mode=["messages", "values"])
    for state in (agent.invoke({"messages": "Go"}), streamed):
        assert spelt(state["structured_response"]) == MEANT


@pytest.mark.usefixtures("values_given")
def test_langchains_tools(tiny_path, pay):
    llm = ChatLlamaCpp(model=tiny_path)
    create_agent(llm, [pay]).invoke({"messages": "Go"})
    merged = functools.reduce(operator.add, llm.bind_tools([pay]).stream("Go"))
    tool(pay).invoke(json.loads(json.dumps(merged.tool_calls[0])))
    assert list(map(repr, pay.made)) == [MEANT] * 2


async def test_structured_predict_and_programs(script, tiny_path):
    script.say((JSON, call("Payment")))
    llm = LlamaCPP(model=tiny_path)
    program = FunctionCallingProgram.from_defaults(Payment, prompt=GO, llm=llm)
    for payment in (
        llm.structured_predict(Payment, GO),
        list(llm.stream_structured_predict(Payment, GO))[-1],
        program(),
        await program.acall(),
        list(program.stream_call())[-1],
    ):
        assert spelt(payment) == MEANT


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.usefixtures("values_given")
async def test_llamaindexs_tools(tiny_path, pay, streaming):
    await FunctionAgent(tools=[pay], llm=LlamaCPP(model=tiny_path), streaming=streaming).run("Go")
    assert repr(pay.made) == repr([(*NUMBERS, "2027-01-05T15:00:00", "2027-01-04T09:30:00")])
