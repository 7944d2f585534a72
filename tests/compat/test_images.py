"""Images, in each framework's own blocks."""

import base64
import io

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llama_index.core.base.llms.types import (
    ChatMessage,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ToolCallBlock,
)
from PIL import Image, ImageDraw, ImageFont

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.engine.test_images import Invoice, ask, noise, seeing

SCORED = {"max_tokens": 1, "logprobs": True, "top_logprobs": 5}


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


DATA = base64.b64encode(png(noise(0))).decode()
URL = f"data:image/png;base64,{DATA}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with seeing(tmp_path_factory.mktemp("seeing")) as model:
        yield model


@pytest.fixture(scope="module")
def expected(model):
    return pytest.approx(ask(model, noise(0))[0], abs=0.02)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": DATA, "mime_type": "image/png"},
        {"type": "image", "url": URL},
        {"type": "image", "source_type": "base64", "data": DATA, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
        {"type": "image_url", "image_url": URL},
        {"type": "image_url", "image_url": DATA},
        {"type": "file", "base64": DATA, "mime_type": "image/png"},
    ],
)
def test_langchains_blocks(model, expected, block):
    llm = ChatLlamaCpp(client=model, **SCORED)
    (first,) = llm.invoke([HumanMessage([block])]).response_metadata["logprobs"]["content"]
    assert [it["logprob"] for it in first["top_logprobs"]] == expected
    asked = [
        HumanMessage("Go"),
        AIMessage("", tool_calls=[{"name": "scan", "args": {}, "id": "1"}]),
    ]
    seen, blind = (llm.invoke([*asked, ToolMessage(it, tool_call_id="1")]) for it in ([block], ""))
    assert seen.usage_metadata["input_tokens"] > blind.usage_metadata["input_tokens"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_llamaindexs_blocks(model, expected, tmp_path):
    llm = LlamaCPP(client=model, **SCORED)
    (path := tmp_path / "scan.png").write_bytes(png(noise(0)))
    for block in (
        ImageBlock(image=path.read_bytes()),
        ImageBlock(image=io.BytesIO(path.read_bytes())),
        ImageBlock(path=path),
        ImageBlock(url=URL),
        DocumentBlock(path=path),
    ):
        assert [it.logprob for it in llm.chat([ChatMessage([block])]).logprobs[0]] == expected
    asked = [ChatMessage("Go"), ChatMessage([ToolCallBlock(tool_name="scan")], role="assistant")]
    results = (CitableBlock(title="a", source="b", content=it) for it in ([block], ""))
    seen, blind = (llm.chat([*asked, ChatMessage([it], role="tool")]) for it in results)
    assert seen.raw["usage"]["prompt_tokens"] > blind.raw["usage"]["prompt_tokens"] + 1


def test_the_profile_and_the_errors_say_whether_a_model_sees(model):
    llm = ChatLlamaCpp(model=model.model_path)
    assert llm.profile["image_inputs"] and llm.profile["image_tool_message"]
    with pytest.raises(strictcall.InvalidRequestError, match="fetches no URL"):
        llm.invoke([HumanMessage([{"type": "image", "url": "http://127.0.0.1/a.png"}])])
    blind = llm.model_copy(update={"mmproj_path": False})
    assert not blind.profile["image_inputs"]
    with pytest.raises(strictcall.InvalidRequestError, match="mmproj_path"):
        blind.invoke([HumanMessage([{"type": "image", "url": URL}])])


def test_a_typed_result_is_read_from_a_scan_that_is_encoded_once(encoded):
    page, font = Image.new("RGB", (512, 256), "white"), ImageFont.load_default(48)
    ImageDraw.Draw(page).text((30, 40), "Invoice number: 4173\n\nCity: Lisbon", "black", font)
    settings = {"model": "smolvlm", "temperature": 0}
    with ChatLlamaCpp(**settings) as chat, LlamaCPP(**settings) as index:
        scan = {
            "type": "image",
            "base64": base64.b64encode(png(page)).decode(),
            "mime_type": "image/png",
        }
        first = chat.with_structured_output(Invoice).invoke(
            [HumanMessage([scan, "Read the invoice."])]
        )
        tiles = len(encoded)
        again = ChatMessage([ImageBlock(image=png(page)), TextBlock(text="Read this invoice.")])
        second = index.as_structured_llm(Invoice).chat([again]).raw
    assert first == second == Invoice(number=4173, city="Lisbon")
    assert len(encoded) == tiles > 0
