import functools
import http.server
import shutil
import threading

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.tools import FunctionTool

import strictcall
from llama_index.llms.strictcall import LlamaCPP, llama_utils
from tests.support.generic import answer, call, calls
from tests.support.shop import TOOLS, Order
from tests.support.thinking import THINKING
from tests.support.tiny import write_tiny_model

GO = [ChatMessage("Go")]
SHOP = list(map(FunctionTool.from_defaults, TOOLS))


def test_the_prompt_follows_the_template_in_the_gguf(script, starter_path):
    script.say("Hello.")
    messages = [ChatMessage("Be brief.", role="system"), ChatMessage("Hi")]
    assert LlamaCPP(model_path=starter_path).chat(messages).message.content == "Hello."
    assert script.prompts == [
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    ]


def test_completion_on_the_starter_model(llm):
    assert "Paris" in llm.complete("What is the capital of France?", max_new_tokens=12).text


async def test_every_way_of_calling_is_counted_once(script, clever):
    script.say("Hello")
    counter = TokenCountingHandler()
    clever.callback_manager = CallbackManager([counter])
    chats = [list(clever.stream_chat(GO)), [it async for it in await clever.astream_chat(GO)]]
    texts = [
        list(clever.stream_complete("Go")),
        [it async for it in await clever.astream_complete("Go")],
    ]
    for stream in chats + texts:
        assert "".join(part.delta for part in stream) == "Hello"
    assert [part.text for part in texts[0]] == ["H", "He", "Hel", "Hell", "Hello", "Hello"]
    for whole in (clever.chat(GO), await clever.achat(GO), chats[0][-1], chats[1][-1]):
        assert whole.message.content == "Hello"
    assert clever.complete("Go").text == (await clever.acomplete("Go")).text == "Hello"
    usage = whole.raw["usage"]
    counts = [(it.prompt_token_count, it.completion_token_count) for it in counter.llm_token_counts]
    assert counts == [(usage["prompt_tokens"], usage["completion_tokens"])] * 8
    assert len(set(script.prompts)) == 1


def test_call_settings_and_constraints(script, tiny_path):
    script.say(("maybe so", "no"))
    defaults = {"stop": [" "]}
    llm = LlamaCPP(None, tiny_path, generate_kwargs=defaults)
    assert llm.complete("Go").text == "maybe"
    assert llm.complete("Go", max_tokens=2).raw["choices"][0]["finish_reason"] == "length"
    assert llm.complete("Go", grammar='root ::= "yes" | "no"').text == "no"
    assert llm.chat(GO, response_format=strictcall.Choice(["yes", "no"])).message.content == "no"
    assert [it.token for it in llm.complete("Go", logprobs=1).logprobs[0]] == ["m"]
    assert defaults == llm.generate_kwargs == {"stop": [" "]}
    with pytest.raises(strictcall.InvalidRequestError, match="image"):
        llm.chat([ChatMessage([ImageBlock(image=b"AA==")])])


def test_tool_calls(script, clever):
    both = calls(("count_stock", {"product": "lamp"}), ("opening_hours", {"branch": "north"}))
    script.say((answer("No."), both))
    with pytest.raises(ValueError, match="tool_required"):
        clever.predict_and_call(SHOP, "Go")
    forced = {"tool_required": True, "tool_choice": None}
    assert clever.predict_and_call(SHOP, "Go", **forced).response == "4173"
    parallel = clever.predict_and_call(SHOP, "Go", allow_parallel_tool_calls=True, **forced)
    assert [source.raw_output for source in parallel.sources] == [4173, "9 to 17"]
    assert "product: str)" not in script.prompts[0]


def test_a_cut_call_is_never_offered(script, clever):
    script.say(call("count_stock", product="kettle " * 30))
    offered = []
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        for part in clever.stream_chat_with_tools(SHOP, "Go", max_tokens=50):
            offered += clever.get_tool_calls_from_response(part, error_on_no_tool_call=False)
    assert not offered
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        clever.chat_with_tools(SHOP, "Go", max_tokens=50)


@pytest.mark.usefixtures("values_given")
def test_prompt_functions_serve_all_but_tools(script, tiny_path):
    llm = LlamaCPP(
        model_path=tiny_path,
        messages_to_prompt=lambda messages: f"M[{messages[-1].content}]\n",
        completion_to_prompt=lambda text: f"C[{text}]\n",
    )
    script.say("Hello")
    llm.chat(GO), llm.complete("Go"), llm.predict(PromptTemplate("Go"))
    llm.complete("Go\n", formatted=True)
    assert script.prompts == ["<s>M[Go]\n", "<s>C[Go]\n", "<s>C[Go]\n", "<s>Go\n"]
    script.say('{"quantity": 1, "product": "lamp", "city": "Porto"}')
    assert llm.structured_predict(Order, PromptTemplate("Go")).city == "Porto"
    assert script.prompts[-1].startswith("<s>M[Go")
    assert "quantity" in script.prompts[-1]
    script.say(call("count_stock", product="lamp"))
    with pytest.warns(strictcall.ArgumentWarning, match="messages_to_prompt"):
        assert llm.predict_and_call(SHOP, "Go").response == "4173"
    assert "<|im_start|>" in script.prompts[-1]


def test_a_model_without_a_template_completes_raw_text(script, tmp_path):
    llm = LlamaCPP(model_path=write_tiny_model(tmp_path / "base.gguf", template=None))
    script.say("on")
    assert llm.predict(PromptTemplate("Go\n")) == llm.complete("Go\n").text == "on"
    assert set(script.prompts) == {"<s>Go\n"}
    with pytest.raises(strictcall.TemplateError, match="chat_template"):
        llm.chat(GO)


def test_llama_utils():
    messages = [ChatMessage("a"), ChatMessage("b", role="assistant"), ChatMessage("c")]
    assert llama_utils.messages_to_prompt(messages, "s") == (
        "<s>[INST] <<SYS>>\ns\n<</SYS>>\n\na [/INST] b </s><s>[INST] c [/INST]"
    )
    assert llama_utils.completion_to_prompt_v3_instruct("a", "s") == (
        "<|start_header_id|>system<|end_header_id|>\n\ns<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\na<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n"
    )


def test_model_url_is_downloaded_once(tiny_path, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_INDEX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    shutil.copy(tiny_path, tmp_path / "a.gguf")
    (tmp_path / "other").mkdir()
    write_tiny_model(tmp_path / "other" / "a.gguf", template=THINKING)
    (tmp_path / "page.gguf").write_text("<html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            first = LlamaCPP(f"{site}/a.gguf?download=true")
            other = LlamaCPP(f"{site}/other/a.gguf")
            with pytest.raises(strictcall.ModelNotFoundError, match="404"):
                LlamaCPP(f"{site}/none.gguf")
            with pytest.raises(strictcall.ModelLoadError, match="web page"):
                LlamaCPP(f"{site}/page.gguf")
        finally:
            server.shutdown()
    assert LlamaCPP(f"{site}/a.gguf").model_path == first.model_path
    assert [path.name for path in (tmp_path / "cache").glob("models/*/*")] == ["a.gguf"] * 2
    assert other.as_model()[0].dialect.reasoning and not first.as_model()[0].dialect.reasoning
    with pytest.raises(strictcall.InvalidRequestError, match="model_path"):
        LlamaCPP()


def test_reasoning_has_its_own_block(script, tiny_path):
    script.say("Hmm.\n</think>\n\nFour.")
    llm = LlamaCPP(model_path=tiny_path, chat_template=THINKING)
    parts = list(llm.stream_chat(GO))
    thoughts = "".join(part.additional_kwargs.get("thinking_delta", "") for part in parts)
    assert (thoughts.strip(), "".join(part.delta for part in parts)) == ("Hmm.", "Four.")
    for message in (parts[-1].message, llm.chat(GO).message):
        assert (message.blocks[0].content, message.content) == (thoughts, "Four.")
    llm.chat([*GO, message, *GO])
    assert script.prompts[-1].count("Hmm.") == 1
