"""An app for Ollama or OpenAI runs once its import and its model's name are changed."""

import inspect
import json
import warnings

import httpx
import langchain_ollama
import langchain_openai
import ollama
import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from llama_index.embeddings.ollama import OllamaEmbedding
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai import OpenAI

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from strictcall.compat import arguments
from strictcall.options.request import Options
from tests.compat.calling import GUIDES, text
from tests.support.shop import TOOLS, Order, user
from tests.support.thinking import THINKING

WRITERS = [ChatLlamaCpp, LlamaCpp, LlamaCPP]
PAIRS = [
    (langchain_ollama.ChatOllama, ChatLlamaCpp),
    (langchain_ollama.OllamaLLM, LlamaCpp),
    (langchain_ollama.OllamaEmbeddings, LlamaCppEmbeddings),
    (langchain_openai.ChatOpenAI, ChatLlamaCpp),
    (langchain_openai.OpenAI, LlamaCpp),
    (langchain_openai.OpenAIEmbeddings, LlamaCppEmbeddings),
    (Ollama, LlamaCPP),
    (OllamaEmbedding, LlamaCPPEmbedding),
    (OpenAI, LlamaCPP),
    (OpenAIEmbedding, LlamaCPPEmbedding),
]

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*names no pooling", "ignore::strictcall.ArgumentWarning"
)


def own_arguments(kind):
    """With their defaults, and without those of the framework's base class."""
    base = next(
        it for it in kind.__mro__ if it.__module__.startswith(("langchain_c", "llama_index.c"))
    )
    fields = {
        name: None if field.default_factory or field.is_required() else field.default
        for key, field in kind.model_fields.items()
        for name in (key, field.alias or key)
    }
    if kind.__module__.startswith("llama_index"):
        for name, it in inspect.signature(kind.__init__).parameters.items():
            fields[name] = None if it.default is it.empty else it.default
    inherited = {"self", "kwargs", *getattr(base, "model_fields", ())}
    return {name: default for name, default in fields.items() if name not in inherited}


def options(llm, **given):
    return llm._client.request(user("Go"), llm._defaults(), given).options


def assert_taken_or_refused(ours, name, given):
    if name in arguments._NO_MEANING and name not in ours.model_fields:
        with pytest.raises(strictcall.InvalidRequestError, match=f"{name} has no meaning here: "):
            ours._sorted(given)
    else:
        dropped = (*arguments._FOR_A_NETWORK, *arguments._ALWAYS)
        assert any(ours._sorted(given)) == (name not in dropped), name


@pytest.mark.parametrize(("theirs", "ours"), PAIRS)
def test_every_argument_is_known_and_documented(theirs, ours):
    for name in own_arguments(theirs):
        assert_taken_or_refused(ours, name, {name: {"top_k": 1}})
        assert f"`{name}`" in GUIDES["migration"]


@pytest.mark.parametrize(("theirs", "ours"), PAIRS)
def test_their_defaults_are_taken(tiny_path, theirs, ours):
    names_a_server = {"base_url", "batch_size", "deployment", "model", "model_name"}
    given = {name: it for name, it in own_arguments(theirs).items() if name not in names_a_server}
    assert ours(model=tiny_path, **given).model_path == tiny_path


def test_every_option_of_ollama_is_known():
    for name in ollama.Options.model_fields:
        assert_taken_or_refused(LlamaCPP, name, {"additional_kwargs": {name: 1}})


@pytest.mark.parametrize("kind", WRITERS)
def test_load_settings(tiny_path, kind):
    llm = kind(model=tiny_path, num_ctx=256, num_gpu=0, num_thread=1, num_batch=64)
    settings = llm._client.runtime._engine.settings
    assert (settings.n_ctx, settings.n_gpu_layers, settings.n_threads) == (256, 0, 1)
    assert (settings.n_batch, llm.num_ctx, llm.model) == (64, 256, tiny_path)
    with pytest.raises(strictcall.InvalidRequestError, match=r"n_ctx.*constructor"):
        text(llm, options={"num_ctx": 512})


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"num_predict": 7}, {"max_tokens": 7}),
        ({"num_predict": -2, "mirostat": 0, "format": "", "json_mode": False}, {}),
        ({"max_completion_tokens": 7}, {"max_tokens": 7}),
        ({"repeat_last_n": 9}, {"last_n_tokens_size": 9}),
        ({"stop_sequences": ["x"]}, {"stop": ["x"]}),
        ({"request_timeout": 30}, {"timeout": 30}),
        ({"timeout": (3, 30)}, {"timeout": 30}),
        ({"timeout": httpx.Timeout(30, connect=3)}, {"timeout": 30}),
        ({"client_kwargs": {"timeout": 30}}, {"timeout": 30}),
        ({"reasoning": False}, {"enable_thinking": False}),
        ({"think": False}, {"enable_thinking": False}),
        ({"locale": "de-DE", "cache_salt": "a"}, {"locale": "de-DE", "cache_salt": "a"}),
        ({"timezone": "Europe/Berlin"}, {"timezone": "Europe/Berlin"}),
        ({"thinking": "low"}, {"reasoning_effort": "low"}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"extra_body": {"top_k": 3}}, {"top_k": 3}),
        ({"options": {"num_predict": 7}}, {"max_tokens": 7}),
        (
            {"additional_kwargs": {"top_p": 0.5, "repeat_last_n": 9}},
            {"top_p": 0.5, "last_n_tokens_size": 9},
        ),
    ],
)
def test_request_settings_in_the_constructor_and_in_a_call(tiny, kind, given, meant):
    expected = Options(temperature=0.5, **meant)
    assert options(kind(client=tiny, temperature=0.5, **given)) == expected
    assert options(kind(client=tiny, temperature=0.5), **given) == expected


@pytest.mark.parametrize("kind", WRITERS)
def test_format(script, tiny_path, kind):
    script.say(("Sure!", '{"a": "x"}', '{"a": 1}'))
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    assert json.loads(text(kind(model=tiny_path, json_mode=True))) == {"a": "x"}
    llm = kind(model=tiny_path, format="json")
    assert json.loads(text(llm)) == {"a": "x"}
    assert json.loads(text(llm, format=schema)) == {"a": 1}
    with pytest.raises(strictcall.InvalidRequestError, match="'json' or a JSON Schema"):
        kind(model=tiny_path, format="xml")


def test_reasoning_is_switched(script, tiny_path):
    script.say("Hmm.\n</think>\n\nFour.", "Four.")
    llm = ChatLlamaCpp(model=tiny_path, chat_template=THINKING, reasoning=True)
    assert llm.invoke("Go").additional_kwargs["reasoning_content"].strip() == "Hmm."
    assert llm.invoke("Go", reasoning=False).additional_kwargs == {}


@pytest.mark.parametrize("kind", [*WRITERS, LlamaCppEmbeddings, LlamaCPPEmbedding])
@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"base_url": "http://127.0.0.1:11434"}, "remove it.*strictcall serve"),
        ({"default_headers": {"a": "b"}}, "runs in this process"),
        ({"client": object()}, "remove an HTTP client"),
        ({"truncation": "auto"}, "trim_messages"),
        ({"num_ctx": 256, "n_ctx": 512}, "not both"),
        ({"model_path": "other.gguf"}, "not both"),
    ],
)
def test_what_has_no_meaning_says_what_to_do(tiny_path, kind, given, advice):
    with pytest.raises(strictcall.InvalidRequestError, match=advice):
        kind(model=tiny_path, **given)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_key_is_warned_about_and_not_kept(tiny, kind, monkeypatch):
    monkeypatch.setattr(strictcall.errors, "_warned", set())
    with pytest.warns(strictcall.ArgumentWarning, match="api_key"):
        llm = kind(client=tiny, api_key="hunter2")
    assert "hunter2" not in repr(vars(llm))


def test_llamaindex_takes_the_model_where_its_other_classes_do(tiny_path):
    assert LlamaCPP(tiny_path, context_window=-1, temperature=None).model == tiny_path
    assert LlamaCPPEmbedding(model_name=tiny_path).model_path == tiny_path
    llm = LlamaCPP(model=tiny_path, is_function_calling_model=False)
    assert not llm.metadata.is_function_calling_model


def test_a_chat_ollama_agent(granite):
    ChatOllama = ChatLlamaCpp
    llm = ChatOllama(
        model="granite",
        temperature=0,
        num_predict=128,
        keep_alive="5m",
        validate_model_on_init=True,
    )
    agent = create_agent(llm, TOOLS)
    messages = agent.invoke({"messages": user("How many kettles are in stock?")})["messages"]
    assert [call["name"] for call in messages[1].tool_calls] == ["count_stock"]
    assert "4173" in messages[-1].text.replace(",", "")
    assert messages[-1].response_metadata["model_name"] == "granite"


def test_a_chat_openai_extraction_script(granite):
    ChatOpenAI = ChatLlamaCpp
    llm = ChatOpenAI(
        model="granite", temperature=0, max_completion_tokens=200, timeout=None, max_retries=2
    )
    prompt = ChatPromptTemplate([("system", "Extract the order."), ("human", "{text}")])
    with warnings.catch_warnings():
        warnings.simplefilter("error", strictcall.ConflictWarning)
        order = (prompt | llm.with_structured_output(Order, strict=True)).invoke(
            {"text": "Send 12 kettles to Lisbon"}
        )
    assert (order.quantity, order.product.rstrip("s").lower(), order.city) == (
        12,
        "kettle",
        "Lisbon",
    )


def test_tokens_are_counted_as_with_chat_openai(tiny):
    count = ChatLlamaCpp(client=tiny).get_num_tokens_from_messages
    linked = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}
    with_image = [HumanMessage(["Go", linked])]
    assert count(with_image, allow_fetching_images=False) == count([HumanMessage("Go")]) > 2
