"""A wrapper runs the model that its fields name, whatever became of its copies."""

import copy
import itertools
import os
import pickle
import shutil
import time
from pathlib import Path

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.runnables import ConfigurableField

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from strictcall.compat import client
from strictcall.engine.pool import ENGINES
from tests.compat.calling import text
from tests.support.shop import Order
from tests.support.thinking import THINKING
from tests.support.tiny import write_tiny_adapter, write_tiny_model

WRITERS = [ChatLlamaCpp, LlamaCpp, LlamaCPP]
ALL = [*WRITERS, LlamaCppEmbeddings, LlamaCPPEmbedding]
YES = strictcall.Regex("yes")

pytestmark = pytest.mark.filterwarnings("ignore:.*names no pooling")


@pytest.fixture
def other_path(tiny_path, tmp_path):
    return str(shutil.copy(tiny_path, tmp_path / "other.gguf"))


def loaded(wrapper):
    return wrapper._client.load()


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("name", ["model_path", "model"])
def test_a_new_model_takes_effect(tiny_path, other_path, kind, name):
    first = kind(model_path=tiny_path, n_ctx=256)
    second = first.model_copy(update={name: other_path})
    assert (loaded(first).model_path, first.model) == (tiny_path, tiny_path)
    assert (loaded(second).model_path, second.model_path) == (other_path, other_path)
    assert loaded(second).n_ctx() == 256
    setattr(first, name, other_path)
    assert loaded(pickle.loads(pickle.dumps(first))).model_path == other_path


@pytest.mark.parametrize("kind", WRITERS)
def test_new_settings_take_effect_in_the_copy_alone(tiny_path, kind):
    first = kind(model_path=tiny_path, n_ctx=256, grammar=YES)
    second = first.model_copy(update={"num_ctx": 512, "grammar": strictcall.Regex("no")})
    assert [(loaded(it).n_ctx(), text(it)) for it in (first, second)] == [(256, "yes"), (512, "no")]
    with pytest.raises(strictcall.InvalidRequestError, match="Did you mean 'n_ctx'"):
        first.model_copy(update={"nctx": 512})


@pytest.mark.parametrize("kind", WRITERS)
def test_a_change_that_fails_changes_nothing(tiny_path, tmp_path, kind):
    llm = kind(model_path=tiny_path, grammar=YES)
    with pytest.raises(strictcall.ModelNotFoundError):
        llm.model_path = str(tmp_path / "none.gguf")
    assert (llm.model_path, text(llm)) == (tiny_path, "yes")


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda it: it.model_copy()])
def test_copies_are_closed_apart(tiny_path, kind, duplicate):
    first = kind(model_path=tiny_path, grammar=YES)
    second, third = duplicate(first), duplicate(first)
    second.close()
    assert text(first) == "yes"
    first.close()
    assert text(third) == "yes"
    for closed in (first, second):
        with pytest.raises(strictcall.ModelClosedError):
            text(closed)


def test_a_replaced_file_is_another_model_to_a_cache(other_path):
    first = ChatLlamaCpp(model_path=other_path)
    key = first._get_llm_string()
    os.replace(write_tiny_model(Path(f"{other_path}.new"), template=THINKING), other_path)
    assert first._get_llm_string() == key != ChatLlamaCpp(model_path=other_path)._get_llm_string()


def test_a_path_replaces_a_given_model(tiny, other_path):
    llm = ChatLlamaCpp(client=tiny).model_copy(update={"model_path": other_path})
    assert (llm.client.model_path, llm.model_name) == (other_path, "other")


def test_the_profile_follows_the_model(tiny_path, other_path):
    llm = ChatLlamaCpp(model_path=tiny_path, n_ctx=256)
    assert llm.model_copy(update={"n_ctx": 512}).profile["max_input_tokens"] == 512
    fields = {"num_ctx": ConfigurableField("size"), "model": ConfigurableField("model")}
    chosen = {"configurable": {"size": 1024, "model": other_path}}
    made, _ = llm.configurable_fields(**fields).prepare(chosen)
    assert (made.profile["max_input_tokens"], made.model_name) == (1024, "other")
    own = ChatLlamaCpp(model_path=tiny_path, profile={"max_input_tokens": 9})
    assert own.model_copy(update={"n_ctx": 512}).profile == {"max_input_tokens": 9}


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(300, 300), ("5m", 300), ("1h30m", 5400), ("90", 90), (0, 1), (-1, None), ("-1m", None)],
)
def test_keep_alive_is_read_as_ollama_does(given, seconds):
    assert client.idle_seconds(given) == seconds


def is_freed_soon(path):
    def is_loaded():
        engines = [it.engine for it in list(ENGINES._shared.values())]
        return any(it and str(it.weights.path) == path for it in engines)

    deadline = time.monotonic() + 20
    while is_loaded() and time.monotonic() < deadline:
        time.sleep(0.02)
    return not is_loaded()


@pytest.mark.parametrize("kind", WRITERS)
def test_keep_alive_frees_an_idle_model_and_a_call_loads_it_again(other_path, monkeypatch, kind):
    monkeypatch.setattr(client, "_SHORTEST", 0.2)
    llm = kind(model_path=other_path, keep_alive=0, grammar=YES)
    for _ in range(2):
        assert text(llm) == "yes"
        assert is_freed_soon(other_path)
    with pytest.raises(strictcall.InvalidRequestError, match="'5m'"):
        kind(model_path=other_path, keep_alive="soon")


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("failing", [{"sources": ["x" * 9000]}, {"response_format": Order}])
def test_keep_alive_frees_a_model_whose_error_is_still_held(other_path, monkeypatch, kind, failing):
    monkeypatch.setattr(client, "_SHORTEST", 0.2)
    llm = kind(model_path=other_path, keep_alive=0, max_tokens=2)
    with pytest.raises(strictcall.StrictCallError) as held:
        text(llm, **failing)
    assert is_freed_soon(other_path) and held.value.__traceback__


def test_keep_alive_spares_a_stream_and_a_model_that_was_handed_out(other_path, monkeypatch):
    monkeypatch.setattr(client, "_SHORTEST", 0.05)
    llm = LlamaCPP(model_path=other_path, keep_alive=0, grammar=YES)
    stream = llm.stream_complete("Go")
    time.sleep(0.2)
    assert list(stream)[-1].text == "yes"
    model, _ = llm.as_model()
    time.sleep(0.2)
    assert model.tokenize("Go")


@pytest.mark.parametrize("kind", [ChatLlamaCpp, LlamaCpp])
def test_a_cache_knows_a_model_by_what_it_is(script, tiny_path, kind):
    def ask(seed=1, **settings):
        with strictcall.Model(tiny_path, seed=seed) as model:
            return text(kind(client=model, cache=cache, **settings))

    cache, numbers = InMemoryCache(), itertools.count()
    script.say(lambda _: str(next(numbers)))
    changes = [
        *({"seed": seed} for seed in range(1, 6)),
        {"locale": "de-DE"},
        {"timezone": "Europe/Berlin"},
        {"cache_salt": "a"},
        {"on_conflict": "allow"},
    ]
    first = [ask(**change) for change in changes]
    assert len(set(first)) == len(changes)
    assert [ask(**change) for change in changes] == first


def test_a_cache_tells_adapters_and_rankers_apart(tiny_path, tmp_path):
    adapter = write_tiny_adapter(tmp_path / "adapter.gguf")
    keys = {
        ChatLlamaCpp(client=strictcall.Model(tiny_path, **how))._get_llm_string()
        for how in ({}, {"lora_path": adapter}, {"lora_path": adapter, "lora_scale": 0.5}) * 2
    }
    assert len(keys) == 3
    llm = ChatLlamaCpp(model=tiny_path, max_tools=1)
    assert len({llm._get_llm_string(tool_ranker=lambda *_: []) for _ in range(3)}) == 3


@pytest.mark.parametrize("kind", [LlamaCPP, LlamaCPPEmbedding])
def test_llamaindexs_ingestion_cache_sees_the_models_identity(tiny_path, kind):
    dumps = [kind(client=strictcall.Model(tiny_path, n_ctx=it)).to_dict() for it in (256, 512, 256)]
    assert dumps[0] == dumps[2] != dumps[1]
    assert kind.from_dict(dumps[0]).model_path == dumps[0]["model_path"]
