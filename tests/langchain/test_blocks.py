"""What each content block becomes."""

import base64
import functools
import operator
import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.content import KNOWN_BLOCK_TYPES
from langchain_core.tools import tool
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

import strictcall
from langchain_strictcall import ChatLlamaCpp
from tests.compat.calling import GUIDES, TAGGED
from tests.support.generic import answer, call
from tests.support.shop import TOOLS, user

KETTLES = base64.b64encode(b"4173 kettles").decode()
TEXT = {"type": "text", "text": "4173 kettles"}
READ = [
    TEXT,
    {"type": "json", "json": {"stock": "4173 kettles"}},
    {"type": "search_result", "title": "Stock", "source": "stock.txt", "content": [TEXT]},
    {"type": "file", "mime_type": "text/plain", "base64": KETTLES},
    {"type": "file", "source_type": "base64", "mime_type": "text/csv", "data": KETTLES},
    {"type": "file", "source_type": "text", "mime_type": "text/plain", "text": "4173 kettles"},
    {"type": "file", "file": {"filename": "a", "file_data": f"data:text/plain;base64,{KETTLES}"}},
    {"type": "text-plain", "mime_type": "text/plain", "text": "4173 kettles"},
    {"type": "text-plain", "mime_type": "text/plain", "base64": KETTLES},
    {"type": "document", "source": {"type": "text", "data": "4173 kettles"}},
    {"type": "custom_tool_call_output", "output": "4173 kettles"},
    {"type": "server_tool_call", "id": "1", "name": "find", "args": {"what": "4173 kettles"}},
    {"type": "server_tool_result", "tool_call_id": "1", "output": ["4173 kettles"]},
    {"type": "non_standard", "value": TEXT},
    {"type": "refusal", "refusal": "4173 kettles"},
]
UNREAD = [
    {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
    {"type": "image", "url": "http://127.0.0.1/a.png"},
    {"type": "image", "file_id": "file_1"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    {"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"},
    {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"},
    {"type": "file", "base64": "AAAA", "mime_type": "application/pdf"},
]
CALL = AIMessage("", tool_calls=[{"name": "count_stock", "args": {"product": "a"}, "id": "1"}])


def kind(block):
    return block["type"]


def test_every_kind_of_block_has_a_stated_treatment():
    kinds = {*KNOWN_BLOCK_TYPES, *TOOL_MESSAGE_BLOCK_TYPES}
    assert [name for name in kinds if f"`{name}`" not in GUIDES["langchain"]] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("block", READ, ids=kind)
def test_a_block_of_text_reaches_the_prompt_in_any_turn(script, clever, block):
    script.say("Fine.")
    for history in (
        [HumanMessage([block])],
        [SystemMessage([block]), HumanMessage("Go")],
        [HumanMessage("Go"), AIMessage([block]), HumanMessage("Go on")],
        [HumanMessage("Go"), CALL, ToolMessage([block], tool_call_id="1")],
    ):
        clever.invoke(history)
        assert script.prompts[-1].count("4173 kettles") == 1


@pytest.mark.parametrize("block", UNREAD, ids=kind)
def test_media_is_a_note_in_a_result_and_an_error_from_the_user(script, clever, block):
    script.say("Fine.")
    with pytest.warns(UserWarning, match="note|left out"):
        clever.invoke([HumanMessage("Go"), CALL, ToolMessage([TEXT, block], tool_call_id="1")])
    assert "4173 kettles" in script.prompts[0] and re.search(
        "not shown|left out", script.prompts[0]
    )
    assert "AAAA" not in script.prompts[0]
    with pytest.raises(strictcall.InvalidRequestError):
        clever.invoke([HumanMessage([TEXT, block])])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_agent_goes_on_whatever_its_tool_returns(script, clever):
    @tool
    def count_stock(product: str):
        """Give the units of one product."""
        return [*READ[1:4], UNREAD[0]]

    script.say(call("count_stock", product="kettle"), answer("Many."))
    state = create_agent(clever, [count_stock]).invoke({"messages": user("Kettles?")})
    assert state["messages"][-1].text == "Many."
    assert script.prompts[1].count("4173 kettles") == 3
    assert "Stock" in script.prompts[1] and "stock.txt" in script.prompts[1]


def test_text_blocks_are_one_text_except_in_a_result(script, clever):
    script.say("Fine.")
    pieces = [{"type": "text", "text": "Order 41"}, "73", {"type": "text", "text": " is late."}]
    said = [SystemMessage(pieces), HumanMessage(pieces), AIMessage(pieces), HumanMessage("Go")]
    clever.invoke([*said, CALL, ToolMessage(["41", "73"], tool_call_id="1")])
    assert script.prompts[0].count(said[1].text) == 3
    assert "41\n73" in script.prompts[0]


def test_an_earlier_refusal_is_the_assistants_text(script, clever):
    script.say("Fine.")
    refused = AIMessage("", additional_kwargs={"refusal": "I cannot help."})
    clever.invoke([HumanMessage("Open the safe."), refused, HumanMessage("Go")])
    assert "assistant\nI cannot help." in script.prompts[0]


@pytest.mark.parametrize("first", ["Checking.", "<think>\nHmm.\n</think>\n\n"])
@pytest.mark.usefixtures("values_given")
async def test_streamed_blocks_merge_into_those_of_a_whole_reply(script, tiny_path, first):
    calls = (
        '<tool_call>\n{"name": "count_stock", "arguments": {"product": "lamp"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "opening_hours", "arguments": {"branch": "north"}}\n</tool_call>'
    )
    script.say(first + calls)
    llm = ChatLlamaCpp(model_path=tiny_path, chat_template=TAGGED, output_version="v1")
    model = llm.bind_tools(TOOLS)

    def blocks(message):
        return [{k: v for k, v in it.items() if k not in ("id", "index")} for it in message.content]

    whole = model.invoke("Go")
    opening = "text" if first == "Checking." else "reasoning"
    assert list(map(kind, whole.content)) == [opening, "tool_call", "tool_call"]
    for merged in (
        functools.reduce(operator.add, model.stream("Go")),
        functools.reduce(operator.add, [chunk async for chunk in model.astream("Go")]),
        model.invoke("Go", stream=True),
        model.stream_events("Go", version="v3").output,
    ):
        assert blocks(merged) == blocks(whole)
        assert [it["args"] for it in merged.tool_calls] == [it["args"] for it in whole.tool_calls]
