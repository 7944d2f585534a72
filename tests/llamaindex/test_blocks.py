"""What each content block becomes."""

import re
import typing

import pytest
from llama_index.core.base.llms import types
from llama_index.core.base.llms.types import (
    AudioBlock,
    CacheControl,
    CachePoint,
    ChatMessage,
    CitableBlock,
    CitationBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ToolCallBlock,
    VideoBlock,
)

import strictcall
from llama_index.llms.strictcall import LlamaCPP
from tests.compat.calling import GUIDES

GO = ChatMessage("Go")
CALL = ChatMessage([ToolCallBlock(tool_call_id="1", tool_name="count_stock")], role="assistant")
CITED = {"title": "Stock list", "source": "stock.txt"}
CITABLE = CitableBlock(**CITED, content="4173 kettles")


def result(*blocks):
    return [
        GO,
        CALL,
        ChatMessage(list(blocks), role="tool", additional_kwargs={"tool_call_id": "1"}),
    ]


def test_every_kind_of_block_has_a_stated_treatment():
    kinds = typing.get_args(typing.get_args(types.ContentBlock)[0])
    assert [it for it in kinds if f"`{it.__name__}`" not in GUIDES["llamaindex"]] == []


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_block_of_text_reaches_the_prompt_in_any_turn(script, clever, tmp_path):
    script.say("Fine.")
    (tmp_path / "stock.md").write_text("4173 kettles", encoding="utf-8-sig")
    for block in (
        CITABLE,
        CitableBlock(**CITED, content=[DocumentBlock(data=b"4173 kettles")]),
        CitationBlock(**CITED, cited_content="4173 kettles", additional_location_info={}),
        DocumentBlock(data=b"4173 kettles"),
        DocumentBlock(path=tmp_path / "stock.md"),
        DocumentBlock(url="data:text/plain,4173%20kettles"),
    ):
        said = [block, CachePoint(cache_control=CacheControl(type="ephemeral"))]
        for history in ([ChatMessage(said)], result(*said)):
            clever.chat(history)
            assert script.prompts[-1].count("4173 kettles") == 1
            assert ("Stock list\nstock.txt" in script.prompts[-1]) == hasattr(block, "source")
            assert "input_document" not in script.prompts[-1]


@pytest.mark.parametrize(
    "block",
    [
        ImageBlock(image=b"AAAA"),
        ImageBlock(url="http://127.0.0.1/a.png"),
        ImageBlock(),
        AudioBlock(audio=b"AAAA"),
        VideoBlock(video=b"AAAA"),
        DocumentBlock(data=b"%PDF-1.4 \xff", document_mimetype="application/pdf"),
        DocumentBlock(url="http://127.0.0.1/a.txt"),
        DocumentBlock(path="no such file.txt"),
    ],
    ids=lambda block: block.block_type,
)
def test_media_is_a_note_in_a_result_and_an_error_from_the_user(script, clever, block):
    script.say("Fine.")
    with pytest.warns(UserWarning, match="note|left out"):
        clever.chat(result(TextBlock(text="4173"), block))
    assert "4173" in script.prompts[0] and re.search("not shown|left out", script.prompts[0])
    with pytest.raises(strictcall.InvalidRequestError):
        clever.chat([ChatMessage([block])])


def test_text_blocks_are_joined_as_llamaindex_joins_them(script, clever):
    script.say("Fine.")
    message = ChatMessage([TextBlock(text="41"), TextBlock(text="73")])
    clever.chat([message])
    assert message.content == "41\n73" and message.content in script.prompts[0]


def test_a_prompt_function_does_not_drop_a_block(script, tiny_path):
    script.say("Fine.")
    llm = LlamaCPP(model_path=tiny_path, messages_to_prompt=lambda messages: messages[0].content)
    with pytest.warns(strictcall.ArgumentWarning, match="only text"):
        llm.chat([ChatMessage([TextBlock(text="Go"), CITABLE])])
    assert "4173 kettles" in script.prompts[0]
