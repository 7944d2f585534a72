import json
import warnings
from pathlib import Path

import pytest

from strictcall import (
    ArgumentWarning,
    Generator,
    Model,
    ModelLoadError,
    ModelNotFoundError,
    TemplateError,
)
from strictcall.engine import ollama_blobs
from strictcall.model import runtime_of
from strictcall.models import names
from strictcall.runtime import Runtime
from tests.support.tiny import write_tiny_adapter, write_tiny_model

TINY = "ollama.example/library/tiny/latest"
HI = {"role": "user", "content": "Hi"}


def say(model, messages, **options):
    return model.create_chat_completion(messages, **options)["choices"][0]["message"]["content"]


def test_a_model_opens_and_nothing_is_changed(hub, ollama_pull, weights, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "ollama").rglob("*")}

    ollama_pull("ollama.example/library/tiny/latest", model=weights, template=b"{{ .Prompt }}")
    before = state()
    with Model("ollama:tiny") as model:
        assert Generator(model, bool)("Yes?") in (True, False)
    assert (state(), hub.requests) == (before, [])


@pytest.mark.parametrize(
    ("place", "listed", "also"),
    [
        ("ollama.example/library/qwen3/4b", "qwen3:4b", "library/Qwen3:4B"),
        ("ollama.example/ann/qwen3/latest", "ann/qwen3:latest", "ann/qwen3"),
        ("hf.co/acme/tiny-GGUF/Q8_0", "hf.co/acme/tiny-GGUF:Q8_0", "hf.co/acme/tiny-gguf:q8_0"),
    ],
)
def test_names_are_spelt_as_for_ollama(ollama_pull, place, listed, also):
    ollama_pull("ollama.example/library/qwen3/latest", model=b"another")
    ollama_pull(place, model=b"wanted")
    assert f"ollama:{listed}" in [found.name for found in names.downloaded()]
    for name in (listed, also):
        assert names.resolve(f"ollama:{name}").path.read_bytes() == b"wanted"


def test_its_adapter_is_used(ollama_pull, weights, tmp_path):
    adapter = Path(write_tiny_adapter(tmp_path / "adapter.gguf")).read_bytes()
    ollama_pull(TINY, model=weights, adapter=adapter)
    with Model("ollama:tiny") as model:
        assert runtime_of(model)._engine.settings.lora_path.read_bytes() == adapter


def test_the_layout_of_0_40_opens_and_wins(ollama_pull, ollama_tag):
    ollama_pull("registry.ollama.example/library/new/latest", model=b"older")
    ollama_tag("new", ollama_pull(None, model=b"newer"))
    ollama_tag("only", ollama_pull(None, model=b"only"))
    assert [found.name for found in names.downloaded()] == [
        "ollama:new:latest",
        "ollama:only:latest",
    ]
    assert names.resolve("ollama:only").path.read_bytes() == b"only"
    for name in ("new", "registry.ollama.example/library/new"):
        assert names.resolve(f"ollama:{name}").path.read_bytes() == b"newer"
    # An older Ollama prunes the blob that the link leads to.
    ollama_pull(None, model=b"newer").unlink()
    assert names.resolve("ollama:new").path.read_bytes() == b"older"


@pytest.mark.parametrize(
    ("downloaded", "chosen"),
    [("llamacpp", b"llamacpp"), ("mlx ggml llamacpp", b"llamacpp"), ("mlx ggml", b"ggml")],
)
def test_a_manifest_list_opens_the_child_for_llama_cpp(ollama_pull, ollama_tag, downloaded, chosen):
    children = {
        "mlx": ollama_pull(None, tensor=b"mlx"),
        "ggml": ollama_pull(None, model=b"ggml"),
        "llamacpp": ollama_pull(None, model=b"llamacpp"),
    }
    ollama_tag("listed", **children)
    for runner in children.keys() - set(downloaded.split()):
        children[runner].unlink()
    assert names.resolve("ollama:listed").path.read_bytes() == chosen


def test_a_modelfile_applies_and_the_callers_arguments_win(ollama_pull, weights, tiny):
    parameters = {"temperature": 0, "num_predict": 7, "num_ctx": 512, "repeat_penalty": 1.5}
    parameters |= {"seed": -1, "num_keep": 24, "mirostat": 0}
    examples = [{"role": "user", "content": "Ho"}, {"role": "assistant", "content": "Arr"}]
    layers = {"params": parameters, "messages": examples}
    layers = {kind: json.dumps(value).encode() for kind, value in layers.items()}
    ollama_pull(TINY, model=weights, system="Sé breve.".encode(), **layers)
    own, other = ({"role": "system", "content": text} for text in ("Sé breve.", "Be long."))
    options = {"temperature": 0, "repeat_penalty": 1.5}
    with warnings.catch_warnings(action="error"), Model("ollama:tiny") as model:
        assert model.n_ctx() == 512
        assert model.tokenize_chat([HI]) == tiny.tokenize_chat([own, *examples, HI])
        assert model.tokenize_chat([other, HI]) == tiny.tokenize_chat([other, *examples, HI])
        assert say(model, [HI]) == say(tiny, [own, *examples, HI], max_tokens=7, **options)
        assert model.create_chat_completion([HI], max_tokens=9)["usage"]["completion_tokens"] == 9
    with Model("ollama:tiny", n_ctx=1024) as model:
        assert model.n_ctx() == 1024


def test_a_modelfiles_stop_strings_apply(ollama_pull, weights, script):
    ollama_pull(TINY, model=weights, params=b'{"stop": ["User:"]}')
    with Model("ollama:tiny") as model:
        script.say("Yes.User:No.")
        assert say(model, [HI]) == "Yes."
        script.say("Yes.User:No.")
        assert say(model, [HI], stop=["No"]) == "Yes.User:"


@pytest.mark.parametrize(
    ("module", "kind", "call"),
    [
        ("langchain_strictcall", "ChatLlamaCpp", "invoke"),
        ("llama_index.llms.strictcall", "LlamaCPP", "complete"),
    ],
)
def test_a_wrappers_defaults_do_not_hide_a_modelfile(
    ollama_pull, weights, monkeypatch, module, kind, call
):
    parameters = {"temperature": 0.7, "top_k": 3, "num_predict": 2, "num_ctx": 512, "stop": ["zz"]}
    ollama_pull(TINY, model=weights, params=json.dumps(parameters).encode())
    complete, seen = Runtime._completed, []
    monkeypatch.setattr(
        Runtime, "_completed", lambda *it: seen.append(complete(*it)[0]) or complete(*it)
    )
    llm = getattr(pytest.importorskip(module), kind)(model_path="ollama:tiny")
    getattr(llm, call)("Hi")
    used = seen[-1].options
    assert (used.temperature, used.top_k, used.max_tokens, used.stop) == (0.7, 3, 2, ("zz",))
    assert llm._client.runtime.context_size == 512
    llm.close()


def test_a_context_is_no_longer_than_the_model_was_trained_for(ollama_pull, weights):
    ollama_pull(TINY, model=weights, params=b'{"num_ctx": 1024000}')
    with Model("ollama:tiny") as model:
        assert model.n_ctx() == 8192


@pytest.mark.parametrize("parameter", [{"mirostat": 2}, {"top_p": 7}])
def test_a_parameter_that_cannot_apply_is_named(ollama_pull, parameter):
    ollama_pull(TINY, model=b"m", params=json.dumps(parameter).encode())
    with pytest.warns(ArgumentWarning, match=f"PARAMETER {next(iter(parameter))} of ollama:tiny"):
        assert names.resolve("ollama:tiny").defaults == {}


def test_a_modelfile_is_part_of_the_identity(ollama_pull, weights):
    identities = set()
    for layers in ({}, {"system": b"Be brief."}, {"params": b'{"top_k": 1}'}):
        ollama_pull(TINY, model=weights, **layers)
        with Model("ollama:tiny") as model:
            identities.add(runtime_of(model).identity)
    assert len(identities) == 3


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        pytest.param("plain", {"metadata": {"general.architecture": "gptoss"}}, id="gptoss"),
        pytest.param(
            "window", {"without": "gemma3.attention.layer_norm_rms_epsilon"}, id="epsilon"
        ),
        pytest.param("window", {"tensors": ["v.patch_embd.weight", "mm.0.weight"]}, id="vision"),
    ],
)
def test_a_blob_that_needs_ollamas_patches_says_so(ollama_pull, tmp_path, kind, changes):
    blob = Path(write_tiny_model(tmp_path / "own.gguf", kind, **changes)).read_bytes()
    ollama_pull(TINY, model=blob)
    message = r"^ollama:tiny: \S+ is Ollama's own conversion.*huggingface\.co for tiny GGUF"
    with pytest.raises(ModelLoadError, match=message):
        Model("ollama:tiny")


def test_a_blob_that_is_cut_short_is_not_blamed_on_ollama(ollama_pull, weights):
    ollama_pull(TINY, model=weights[:-1000])
    with pytest.raises(ModelLoadError, match=r"^ollama:tiny: .* is cut short"):
        Model("ollama:tiny")


@pytest.mark.parametrize(
    ("named", "used"), [(None, "llama-bpe"), ("default", "llama-bpe"), ("smaug-bpe", None)]
)
def test_llama_3_gets_the_pre_tokenizer_that_ollama_adds(
    ollama_pull, tmp_path, monkeypatch, named, used
):
    monkeypatch.setattr(ollama_blobs, "_LLAMA_3_END_OF_TURN", 262)
    metadata = {"tokenizer.ggml.pre": named} if named else {}
    path = write_tiny_model(tmp_path / "llama3.gguf", control=["<|eot_id|>"], metadata=metadata)
    ollama_pull(TINY, model=Path(path).read_bytes())
    with Model("ollama:tiny") as model:
        assert runtime_of(model)._engine.weights.overrides.get("tokenizer.ggml.pre") == used


def test_a_go_template_is_named_where_the_gguf_has_none(ollama_pull, tmp_path):
    bare = Path(write_tiny_model(tmp_path / "bare.gguf", template=None)).read_bytes()
    ollama_pull(TINY, model=bare, template=b"{{ .Prompt }}")
    with (
        Model("ollama:tiny") as model,
        pytest.raises(TemplateError, match=r"ollama:tiny.*Go template"),
    ):
        say(model, [HI])
    with Model("ollama:tiny", chat_template="chatml") as model:
        assert model.tokenize_chat([HI])


def test_each_failure_names_its_cause(ollama_pull):
    ollama_pull("ollama.example/library/tiny/1b", model=b"m")
    ollama_pull("ollama.example/library/big/cloud")
    ollama_pull("ollama.example/library/cut/latest", model=b"c").write_text('{"layers": [')
    with pytest.raises(ModelNotFoundError, match=r"`ollama pull tiny`.*models: ollama:tiny:1b\. "):
        Model("ollama:tiny")
    with pytest.raises(ModelNotFoundError, match="write ollama:tiny:1b"):
        Model("tiny:1b")
    ollama_pull("ollama.example/library/mlx/latest", tensor=b"t", json=b"{}")
    with pytest.raises(ModelLoadError, match="ollama:mlx:latest are not GGUF"):
        Model("ollama:mlx")
    ollama_pull("ollama.example/library/odd/latest", model=b"m", params=b"[")
    with pytest.raises(ModelLoadError, match="Modelfile of ollama:odd"):
        Model("ollama:odd")
    with pytest.raises(ModelLoadError, match="cloud model"):
        Model("ollama:big:cloud")
    with pytest.raises(ModelLoadError, match=r"manifest .* cannot be read"):
        Model("ollama:cut")
    names.resolve("ollama:tiny:1b").path.unlink()
    with pytest.raises(ModelNotFoundError, match="Pull it again"):
        Model("ollama:tiny:1b")
