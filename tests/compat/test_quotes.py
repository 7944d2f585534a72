"""A `Quote` keeps its offsets on every way through either framework."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.schema import NodeWithScore, TextNode
from pydantic import BaseModel

from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from strictcall import Quote
from tests.support.generic import answer, call
from tests.support.shop import user

SOURCES = ["The shop opens at nine.", "Refunds take five days."]
SAID = {"evidence": "five days"}
GO = PromptTemplate("Go")


class Answer(BaseModel):
    evidence: Quote


def place(quote):
    return str(quote), quote.source, quote.start, quote.end


@pytest.mark.parametrize("schema", [Answer, Answer.model_json_schema()])
@pytest.mark.parametrize("way", ["json_schema", "function_calling", "text"])
async def test_with_structured_output(script, tiny_path, way, schema):
    script.say((json.dumps(SAID), call("Answer", **SAID)))
    llm = (LlamaCpp if way == "text" else ChatLlamaCpp)(model_path=tiny_path, cache=InMemoryCache())
    # A raw prompt has to hold its sources.
    ask = "\n".join([*SOURCES, ""]) if way == "text" else "Go"
    method = way.replace("text", "json_schema")
    model = llm.with_structured_output(schema, method=method)
    given = {"sources": list(map(Document, SOURCES))}
    raw = llm.with_structured_output(schema, method=method, include_raw=True, **given)
    for value in (
        model.invoke(ask, **given),
        await model.ainvoke(ask, **given),
        *model.batch([ask, ask + "\n"], **given),
        list(model.stream(ask, **given))[-1],
        [it async for it in model.astream(ask, **given)][-1],
        raw.invoke(ask)["parsed"],
    ):
        assert place(dict(value)["evidence"]) == ("five days", 1, 13, 22)
    moved = model.invoke(ask, sources=SOURCES[::-1])
    assert place(dict(moved)["evidence"]) == ("five days", 0, 13, 22)


async def test_structured_predict_and_programs(script, tiny_path):
    script.say((json.dumps(SAID), call("Answer", **SAID)))
    llm = LlamaCPP(model_path=tiny_path)
    given = {"sources": [NodeWithScore(node=TextNode(text=it)) for it in SOURCES]}
    program = FunctionCallingProgram.from_defaults(Answer, prompt=GO, llm=llm)
    for value in (
        llm.structured_predict(Answer, GO, **given),
        await llm.astructured_predict(Answer, GO, llm_kwargs=given),
        list(llm.stream_structured_predict(Answer, GO, **given))[-1],
        llm.as_structured_llm(Answer).chat([ChatMessage("Go")], **given).raw,
        program(llm_kwargs=given),
        list(program.stream_call(llm_kwargs=given))[-1],
    ):
        assert place(value.evidence) == ("five days", 1, 13, 22)
    shown = llm.structured_predict(Answer, PromptTemplate("{sources}"), sources=SOURCES[1])
    assert place(shown.evidence) == ("five days", 0, 13, 22)


async def test_tools_get_quotes_from_either_agent(script, tiny_path):
    cited = []

    def cite(evidence: Quote) -> str:
        """Keep a passage."""
        cited.append(place(evidence))
        return "Kept"

    script.say(lambda prompt: answer("Done.") if "Kept" in prompt else call("cite", **SAID))
    chat, ask = ChatLlamaCpp(model_path=tiny_path), {"messages": user(SOURCES[1])}
    agent = create_agent(chat, [cite], checkpointer=InMemorySaver())
    agent.invoke(ask, {"configurable": {"thread_id": "1"}})
    list(agent.stream(ask, {"configurable": {"thread_id": "2"}}, stream_mode="messages"))
    await FunctionAgent(tools=[cite], llm=LlamaCPP(model_path=tiny_path)).run(SOURCES[1])
    script.say(call("Answer", **SAID))
    state = create_agent(chat, response_format=ToolStrategy(Answer)).invoke(ask)
    assert [*cited, place(state["structured_response"].evidence)] == [("five days", 0, 13, 22)] * 4


def test_on_granite(granite):
    settings, question = {"client": granite, "temperature": 0}, "How long does a refund take?"
    for found in (
        ChatLlamaCpp(**settings).with_structured_output(Answer).invoke(question, sources=SOURCES),
        LlamaCPP(**settings).structured_predict(Answer, PromptTemplate(question), sources=SOURCES),
    ):
        quote = found.evidence
        assert "five days" in quote
        assert SOURCES[quote.source][quote.start : quote.end] == quote
