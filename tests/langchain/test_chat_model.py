import asyncio
import functools
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core import exceptions
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import InjectedToolArg, tool
from pydantic import BaseModel, create_model

import strictcall
from langchain_strictcall import ChatLlamaCpp
from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, user
from tests.support.thinking import THINKING


def merged(chunks):
    return functools.reduce(operator.add, chunks)


def made(message):
    return [(it["name"], it["args"]) for it in message.tool_calls]


class Tokens(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_llm_new_token(self, token, **_):
        self.seen.append(token)


def test_tool_call_on_the_starter_model(llm):
    reply = llm.bind_tools(list(map(tool, TOOLS))).invoke("How many kettles are left?")
    assert [it["name"] for it in reply.tool_calls] == ["count_stock"]
    assert reply.response_metadata["timings"]["forced_tokens"] > 0


@pytest.mark.usefixtures("values_given")
async def test_every_way_of_calling_gives_the_same_message(script, clever):
    wanted = [("count_stock", {"product": "café"}), ("opening_hours", {"branch": "north"})]
    script.say(calls(*wanted))
    model = clever.bind_tools(TOOLS)
    replies = [
        model.invoke("Go"),
        await model.ainvoke("Go"),
        merged(model.stream("Go")),
        merged([chunk async for chunk in model.astream("Go")]),
        model.stream_events("Go", version="v3").output,
        *model.batch(["Go", "Go on"]),
        *await model.abatch(["Go", "Go on"]),
    ]
    for reply in replies:
        assert made(reply) == wanted
        assert reply.text == ""
        assert reply.response_metadata["finish_reason"] == "tool_calls"
        assert reply.response_metadata["normalized_finish_reason"] == "tool_call"
        assert reply.response_metadata["model_name"] == "tiny"
        assert reply.usage_metadata["output_tokens"] == replies[0].usage_metadata["output_tokens"]
    assert replies[1].usage_metadata["input_token_details"]["cache_read"] > 0


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        (None, []),
        (False, []),
        ("none", []),
        ("auto", []),
        (True, ["count_stock"]),
        ("any", ["count_stock"]),
        ("required", ["count_stock"]),
        ("opening_hours", ["opening_hours"]),
        ({"type": "function", "function": {"name": "opening_hours"}}, ["opening_hours"]),
    ],
)
def test_tool_choice(script, clever, choice, names):
    script.say((answer("No."), call("count_stock", product="a"), call("opening_hours", branch="b")))
    reply = clever.bind_tools(TOOLS, tool_choice=choice).invoke("Go")
    assert [it["name"] for it in reply.tool_calls] == names


class Node(BaseModel):
    label: str
    children: list["Node"]


@pytest.mark.parametrize("wrap", [tool, lambda function: function])
def test_tools_keep_recursion_and_hide_injected_arguments(script, clever, wrap):
    @wrap
    def plant(tree: Node, account: Annotated[str, InjectedToolArg]):
        """Plant a tree."""

    good = {"label": "a", "children": [{"label": "b", "children": []}]}
    script.say((call("plant", tree={**good, "children": [{"x": 1}]}), call("plant", tree=good)))
    reply = clever.bind_tools([plant], on_conflict="allow").invoke("Go")
    assert made(reply) == [("plant", {"tree": good})]
    assert "account" not in script.prompts[0]
    assert "Plant a tree." in script.prompts[0]


async def test_a_cut_call_raises_streamed_or_not(script, clever):
    script.say(call("count_stock", product="kettle " * 30))
    model = clever.bind_tools(TOOLS, tool_choice="any", max_tokens=50)
    for attempt in (model.invoke, lambda text: list(model.stream(text))):
        with pytest.raises(strictcall.TruncatedError, match="max_tokens=50") as raised:
            attempt("Kettles?")
        assert isinstance(raised.value, exceptions.ModelError)
        assert not raised.value.is_retryable
        assert "kettle" in raised.value.partial.raw_text
        assert not raised.value.partial.tool_calls
    with pytest.raises(strictcall.TruncatedError):
        await model.ainvoke("Kettles?")
    with pytest.raises(exceptions.ModelInvalidRequestError, match="report"):
        model.invoke("Kettles?", on_length="report")


def test_cut_text_comes_back_with_its_finish_reason(script, clever):
    script.say("Once upon a time")
    reply = clever.invoke("Go", max_tokens=4)
    assert (reply.text, reply.response_metadata["normalized_finish_reason"]) == ("Once", "length")
    assert clever.invoke("Go", stop=[" a "]).text == "Once upon"


def test_errors_are_also_the_standard_ones(tiny_path, tmp_path):
    llm = ChatLlamaCpp(model_path=tiny_path, n_ctx=256)
    with pytest.raises(exceptions.ContextOverflowError, match=r"256.*n_ctx") as raised:
        llm.invoke("long " * 100)
    assert isinstance(raised.value, strictcall.ContextOverflowError)
    with pytest.raises(exceptions.ModelInvalidRequestError, match="names no tool"):
        llm.bind_tools(TOOLS, tool_choice="stock")
    with pytest.raises(exceptions.ModelInvalidRequestError, match="image"):
        llm.invoke([HumanMessage([{"type": "image", "base64": "AA==", "mime_type": "image/png"}])])
    with pytest.raises(exceptions.ModelInvalidRequestError, match="per call"):
        llm.invoke("Go", model="gpt-4o")
    with pytest.raises(exceptions.ModelTimeoutError):
        llm.invoke("Go", timeout=1e-9)
    with pytest.raises(exceptions.ModelNotFoundError, match=r"none\.gguf"):
        ChatLlamaCpp(model_path=tmp_path / "none.gguf")
    assert llm.invoke("Go", max_tokens=1).usage_metadata["output_tokens"] <= 1
    llm.close()
    with pytest.raises(strictcall.ModelClosedError):
        llm.invoke("Go")


def test_content_blocks_go_out_and_come_back(script, tiny_path):
    llm = ChatLlamaCpp(model_path=tiny_path, output_version="v1").bind_tools(TOOLS)
    script.say(call("count_stock", product="lamp"), answer("Twelve."))
    first = merged(llm.stream("Lamps?"))
    assert [block["type"] for block in first.content] == ["tool_call"]
    result = ToolMessage([{"type": "text", "text": "4173"}], tool_call_id=first.tool_calls[0]["id"])
    second = llm.invoke([HumanMessage("Lamps?"), first, result])
    assert second.content == [{"type": "text", "text": "Twelve."}]
    assert script.prompts[1].count(call("count_stock", product="lamp")) == 1
    assert "4173" in script.prompts[1]


def test_the_cache_key_holds_the_model_its_settings_and_the_schemas(
    script, tiny_path, starter_path
):
    cache = InMemoryCache()
    script.say("first", "second", "third", '{"a": 1}', '{"b": 2}', "never")

    def ask(path=tiny_path, response_format=None, **settings):
        llm = ChatLlamaCpp(model_path=path, cache=cache, **settings)
        return llm.invoke("Go", response_format=response_format).text

    assert [ask(), ask(), ask(starter_path), ask(top_k=3)] == ["first", "first", "second", "third"]
    a, b = create_model("Same", a=int), create_model("Same", b=int)
    assert [ask(response_format=it) for it in (a, b, a)] == ['{"a": 1}', '{"b": 2}', '{"a": 1}']


def test_tokens_are_counted_by_the_model(starter, llm):
    assert llm.get_token_ids("12 kettles") == starter.tokenize("12 kettles")
    count = llm.get_num_tokens_from_messages([HumanMessage("Kettles?")], TOOLS)
    assert count == len(starter.tokenize_chat(user("Kettles?"), TOOLS))
    history = [HumanMessage("word " * 50), AIMessage("Yes."), HumanMessage("Kettles?")]
    assert trim_messages(history, max_tokens=60, token_counter=llm, start_on="human") == history[2:]
    assert llm.profile["max_input_tokens"] == starter.n_ctx()


async def test_invoke_reports_tokens_to_callbacks_unless_streaming_is_off(script, tiny_path):
    script.say("Hello")
    for streaming, seen in (({}, "HelloHello"), ({"streaming": False}, "")):
        tokens = Tokens()
        manager = CallbackManager([tokens])
        llm = ChatLlamaCpp(model_path=tiny_path, callback_manager=manager, **streaming)
        assert llm.invoke("Go").text == (await llm.ainvoke("Go")).text == "Hello"
        assert "".join(tokens.seen) == seen


def test_settings_can_be_changed_and_configured(script, clever):
    script.say("Once upon a time")
    configurable = clever.configurable_fields(max_tokens=ConfigurableField("limit"))
    assert configurable.invoke("Go", {"configurable": {"limit": 2}}).text == "On"
    clever.max_tokens = 3
    assert clever.invoke("Go").text == "Onc"
    traced = clever._get_ls_params(stop=["x"])
    assert (traced["ls_model_name"], traced["ls_max_tokens"], traced["ls_stop"]) == (
        "tiny",
        3,
        ["x"],
    )


async def test_leaving_an_async_call_cancels_its_work(tiny_path, monkeypatch):
    jobs = []
    llm = ChatLlamaCpp(model_path=tiny_path, grammar=strictcall.Regex("a{7000}|[ab]{7001}"))
    submit = llm.client._runtime._engine.submit
    monkeypatch.setattr(
        llm.client._runtime._engine, "submit", lambda job: (jobs.append(job), submit(job))
    )
    task = asyncio.ensure_future(llm.ainvoke("Go"))
    while not jobs:
        await asyncio.sleep(0.001)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert jobs[0].cancelled


def test_reasoning_has_its_own_field(script, tiny_path):
    script.say("Hmm.\n</think>\n\nFour.")
    llm = ChatLlamaCpp(model_path=tiny_path, chat_template=THINKING)
    assert llm.profile["reasoning_output"]
    for reply in (
        llm.invoke("Go"),
        merged(llm.stream("Go")),
        llm.stream_events("Go", version="v3").output,
    ):
        thought, said = reply.content_blocks
        assert (thought["reasoning"].strip(), said["text"]) == ("Hmm.", "Four.")
        assert reply.usage_metadata["output_token_details"]["reasoning"] > 0
        llm.invoke([HumanMessage("Go"), reply, HumanMessage("Go on")])
        assert script.prompts[-1].count("Hmm.") == 1


def test_summarization_sees_the_context_size(script, tiny_path):
    script.say("They spoke of lamps.", "Twelve.")
    llm = ChatLlamaCpp(model_path=tiny_path, n_ctx=4096)
    summaries = SummarizationMiddleware(llm, trigger=("fraction", 0.02), keep=("messages", 1))
    history = [HumanMessage("lamps " * 80), AIMessage("Yes."), HumanMessage("How many?")]
    state = create_agent(llm, middleware=[summaries]).invoke({"messages": history})
    assert state["messages"][-1].text == "Twelve."
    assert "They spoke of lamps." in script.prompts[-1]
