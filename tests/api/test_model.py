import pickle
import shutil

import pytest

import strictcall
from strictcall import Generator, Model
from strictcall.engine.native import library
from strictcall.options import loading
from strictcall.options.loading import LoadSettings
from strictcall.options.request import ModelDefaults
from tests.support.engine import Submitted, endless
from tests.support.tiny import write_tiny_adapter, write_tiny_model


def test_defaults_suit_agents(starter):
    assert starter.n_ctx() == 8192
    assert (starter.dialect.name, starter.dialect.native) == ("generic", False)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(strictcall.ModelNotFoundError, match=r"nope\.gguf does not exist"):
        Model(tmp_path / "nope.gguf")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"<html>" + data, "is not a GGUF file"),
        (lambda data: b"", "is not a GGUF file"),
        (lambda data: data[:-5000], "is cut short.*llama.cpp says"),
        (lambda data: data[:500], "is cut short.*llama.cpp says"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"), "is corrupt.*ffn_up"),
    ],
)
def test_a_broken_file_says_what_is_wrong(tiny_path, tmp_path, damage, message, capfd):
    broken = tmp_path / "broken.gguf"
    with open(tiny_path, "rb") as file:
        broken.write_bytes(damage(file.read()))
    with pytest.raises(strictcall.ModelLoadError, match=message):
        Model(broken)
    assert capfd.readouterr() == ("", "")


def test_a_path_may_hold_spaces_and_accents(tiny_path, tmp_path):
    with Model(shutil.copy(tiny_path, tmp_path / "mon modèle 模型.gguf")) as model:
        assert Generator(model, bool)("Yes?") in (True, False)


def test_a_misspelt_argument_is_an_error(tiny_path):
    with pytest.raises(strictcall.InvalidRequestError, match="Did you mean 'n_ctx'"):
        Model(tiny_path, nctx=512)


def test_every_argument_of_llama_is_known():
    import inspect

    from llama_cpp import Llama

    known = {
        *loading.Settings.model_fields,
        *loading.WITHOUT_EFFECT,
        *ModelDefaults.__annotations__,
    }
    known |= set(inspect.signature(Model).parameters)
    assert set(inspect.signature(Llama).parameters) - known == {"kwargs"}


def test_every_load_setting_has_a_type():
    known = {*loading.Settings.model_fields, *loading.WITHOUT_EFFECT}
    assert set(LoadSettings.__annotations__) == known


def test_load_settings_reach_llama_cpp(tiny_path):
    overrides = {"tokenizer.ggml.add_bos_token": False}
    with Model(tiny_path, n_ctx=300, use_mmap=False, kv_overrides=overrides) as model:
        assert model.n_ctx() == 300
        assert not model._runtime._engine.vocabulary.adds_bos


def test_models_share_an_engine_until_the_last_one_closes(tiny_path):
    first, second = Model(tiny_path, n_ctx=640), Model(tiny_path, n_ctx=640, no_action=False)
    engine = first._runtime._engine
    assert second._runtime._engine is engine
    first.close()
    with pytest.raises(strictcall.ModelClosedError):
        first.tokenize("a")
    assert Generator(second, bool)("Yes?") in (True, False)
    second.close()
    assert not engine._worker._thread.is_alive()


def test_a_timeout_raises_with_the_partial_reply(starter):
    with pytest.raises(strictcall.RequestTimeoutError, match=r"timeout=0\.2") as raised:
        Generator(starter)("Go", timeout=0.2, **endless(starter))
    assert raised.value.partial.usage.prompt_tokens > 0


def test_a_model_without_a_template_says_so(tmp_path):
    path = write_tiny_model(tmp_path / "base.gguf", template=None)
    with Model(path) as model, pytest.raises(strictcall.TemplateError, match="not a chat model"):
        Generator(model)("Hello")


def test_old_bindings_name_the_version_to_install(monkeypatch):
    monkeypatch.delattr("llama_cpp.llama_get_memory")
    with pytest.raises(strictcall.ModelLoadError, match=r"llama_get_memory.*>=0\.3\.16"):
        library.bindings.__wrapped__()


def test_native_logs_go_to_logging(tiny_path, caplog, capfd):
    with caplog.at_level("INFO", "strictcall.native"), Model(tiny_path, n_ctx=768):
        assert "n_ctx" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_a_model_pickles_as_its_settings(tiny_path):
    with Model(tiny_path, n_ctx=896) as model, pickle.loads(pickle.dumps(model)) as twin:
        assert twin._runtime._engine is model._runtime._engine


def test_a_lora_adapter_changes_the_logits_by_its_scale(tiny_path, tmp_path):
    def scores(**settings):
        with Model(tiny_path, **settings) as model:
            return Submitted(model, [5, 6, 7], 1).wait().scores[0]

    adapter = write_tiny_adapter(tmp_path / "adapter.gguf")
    assert scores(lora_path=adapter, lora_scale=0) == pytest.approx(scores(), abs=1e-4)
    assert scores(lora_path=adapter) != pytest.approx(scores(), abs=0.01)
    with pytest.raises(strictcall.ModelLoadError, match="LoRA"):
        scores(lora_path=tiny_path)
