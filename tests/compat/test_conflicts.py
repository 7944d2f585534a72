"""A value that the schema changed is reported, and under "tell" no agent runs it."""

import functools
import json
import operator
import warnings
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ModelError
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, Field

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import answer, call
from tests.support.shop import user

GO = PromptTemplate("Go")
BENT = {"path": "/amount", "wanted": 250, "written": 25, "keyword": "maximum"}
BENDS = (
    *(json.dumps({"amount": it}) for it in (250, 25)),
    *(call("Refund", amount=it) for it in (250, 25)),
)
BENDS_A_CALL = tuple(call("refund", amount=it) for it in (250, 25))


class Refund(BaseModel):
    amount: int = Field(le=100)


@pytest.fixture
def refunds():
    """A tool, with the amounts that it was run with."""

    def refund(amount: Annotated[int, Field(le=100)]) -> str:
        """Refund an amount in euros to the customer."""
        refund.made.append(amount)
        return "Refunded."

    refund.made = []
    return refund


def index_tool(refund):
    return FunctionTool.from_defaults(refund, fn_schema=Refund)


@pytest.mark.filterwarnings("error::strictcall.ConflictWarning")
@pytest.mark.usefixtures("values_given")
def test_conflicts_are_in_the_reply(script, tiny_path, refunds):
    script.say(BENDS_A_CALL)
    chat = ChatLlamaCpp(model_path=tiny_path, on_conflict="allow").bind_tools([refunds])
    index = LlamaCPP(model_path=tiny_path, on_conflict="allow")
    whole = index.chat_with_tools([index_tool(refunds)], "Go")
    for holder in (
        chat.invoke("Go").response_metadata,
        functools.reduce(operator.add, chat.stream("Go")).response_metadata,
        chat.stream_events("Go", version="v3").output.response_metadata,
        whole.additional_kwargs,
        whole.message.additional_kwargs,
        list(index.stream_chat_with_tools([index_tool(refunds)], "Go"))[-1].additional_kwargs,
    ):
        assert holder["conflicts"] == [BENT | {"call": 0}]
    script.say(BENDS)
    assert index.complete("Go", response_format=Refund).additional_kwargs["conflicts"] == [BENT]
    script.say(call("refund", amount=25))
    assert "conflicts" not in chat.invoke("Go").response_metadata


@pytest.mark.parametrize(
    "path",
    [
        lambda chat, text, index, **how: chat.with_structured_output(Refund).invoke("Go", **how),
        lambda chat, text, index, **how: list(
            chat.with_structured_output(Refund, **how).stream("Go")
        )[-1],
        lambda chat, text, index, **how: chat.with_structured_output(
            Refund, method="function_calling", **how
        ).batch(["Go", "Go on"])[0],
        lambda chat, text, index, **how: text.with_structured_output(Refund, **how).invoke("Go\n"),
        lambda chat, text, index, **how: index.structured_predict(Refund, GO, **how),
        lambda chat, text, index, **how: (
            index.as_structured_llm(Refund).chat([ChatMessage("Go")], **how).raw
        ),
        lambda chat, text, index, **how: FunctionCallingProgram.from_defaults(
            Refund, prompt=GO, llm=index
        )(llm_kwargs=how),
    ],
)
def test_a_bare_value_warns_or_raises_even_from_a_cache(script, tiny_path, path):
    script.say(BENDS)
    cached = {"model_path": tiny_path, "cache": InMemoryCache()}
    models = ChatLlamaCpp(**cached), LlamaCpp(**cached), LlamaCPP(model_path=tiny_path)
    for _ in range(2):
        with pytest.warns(strictcall.ConflictWarning, match="250"):
            assert path(*models, on_conflict="warn") == Refund(amount=25)
        with warnings.catch_warnings():
            warnings.simplefilter("error", strictcall.ConflictWarning)
            assert path(*models, on_conflict="allow") == Refund(amount=25)
        with pytest.raises(strictcall.ConflictError, match="250"):
            path(*models, on_conflict="raise")


async def test_by_default_a_result_raises_for_a_value_that_was_given(script, tiny_path):
    script.say(BENDS)
    chat, index = ChatLlamaCpp(model_path=tiny_path), LlamaCPP(model_path=tiny_path)
    typed = chat.with_structured_output(Refund)
    called = chat.with_structured_output(Refund, method="function_calling")
    asked = PromptTemplate("{text}")
    program = FunctionCallingProgram.from_defaults(Refund, prompt=asked, llm=index)
    agent = create_agent(chat, response_format=ToolStrategy(Refund))
    for ask in (
        typed.invoke,
        called.invoke,
        lambda text: list(typed.stream(text))[-1],
        lambda text: list(called.stream(text))[-1],
        lambda text: typed.batch([text])[0],
        lambda text: agent.invoke({"messages": text})["structured_response"],
        lambda text: index.structured_predict(Refund, asked, text=text),
        lambda text: program(text=text),
        lambda text: list(program.stream_call(text=text))[-1],
    ):
        assert ask("Refund something.") == Refund(amount=25)
        with pytest.raises(strictcall.ConflictError, match="250"):
            ask("Refund 250.")
    for waiting in (typed.ainvoke("Refund 250."), program.acall(text="Refund 250.")):
        with pytest.raises(strictcall.ConflictError, match="250"):
            await waiting


def test_the_error_is_also_langchains(script, tiny_path):
    script.say(BENDS)
    with pytest.raises(ModelError) as raised:
        ChatLlamaCpp(model_path=tiny_path, on_conflict="raise").invoke("Go", response_format=Refund)
    assert [conflict.as_dict() for conflict in raised.value.conflicts] == [BENT]
    assert not raised.value.is_retryable


def told_to_ask(prompt):
    return answer("At most 100.") if "refused" in prompt else BENDS_A_CALL


async def test_tell_in_create_agent(script, tiny_path, refunds):
    script.say(told_to_ask)
    agent = create_agent(ChatLlamaCpp(model_path=tiny_path, on_conflict="tell"), [refunds])
    ask = {"messages": user("Refund 250")}
    last = agent.invoke(ask)["messages"][-1]
    assert (last.text, last.response_metadata["conflicts"][0]["wanted"]) == ("At most 100.", 250)
    chunks = [chunk async for chunk, _ in agent.astream(ask, stream_mode="messages")]
    assert "".join(chunk.text for chunk in chunks) == "At most 100."
    assert not any(chunk.tool_call_chunks for chunk in chunks)
    script.say(BENDS_A_CALL)
    with pytest.raises(strictcall.ConflictError):
        list(agent.stream(ask, stream_mode="messages"))
    assert refunds.made == []


@pytest.mark.parametrize("streaming", [True, False])
async def test_tell_in_function_agent(script, tiny_path, refunds, streaming):
    script.say(told_to_ask)
    llm = LlamaCPP(model_path=tiny_path, on_conflict="tell")
    run = FunctionAgent(tools=[index_tool(refunds)], llm=llm, streaming=streaming).run("Refund 250")
    assert not [
        it async for it in run.stream_events() if isinstance(it, AgentStream) and it.tool_calls
    ]
    last = (await run).response
    assert (last.content, last.additional_kwargs["conflicts"][0]["wanted"]) == ("At most 100.", 250)
    assert refunds.made == []


async def test_granite_explains_a_limit_in_place_of_bending_to_it(granite, refunds):
    settings = {"client": granite, "on_conflict": "tell", "temperature": 0, "max_tokens": 40}
    ask = "Refund 250 euros to the customer."
    state = create_agent(ChatLlamaCpp(**settings), [refunds]).invoke({"messages": user(ask)})
    result = await FunctionAgent(tools=[index_tool(refunds)], llm=LlamaCPP(**settings)).run(ask)
    assert refunds.made == []
    last = state["messages"][-1]
    assert last.response_metadata["conflicts"][0]["wanted"] == 250
    assert result.response.additional_kwargs["conflicts"][0]["wanted"] == 250
    assert last.text and str(result)
