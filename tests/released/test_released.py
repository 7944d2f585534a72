"""What was public in a release still is, and what was pickled with it still opens and runs."""

import dataclasses
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import strictcall
from tests.released.record import FOLDER, MODEL, RERANKER, output_types, surface
from tests.released.values import contents
from tests.support.generic import call
from tests.support.shop import Order, user
from tests.support.tiny import write_tiny_model

ORDER = Order(quantity=1, product="lamp", city="Porto")


@pytest.fixture(params=sorted(path.parent.name for path in FOLDER.glob("*/surface.json")))
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiny_model(Path(MODEL))
    return FOLDER / request.param


@pytest.fixture
def load(release):
    return lambda name: pickle.loads((release / f"{name}.pickle").read_bytes())


since_0_2 = pytest.mark.parametrize("release", ["71d2a87"], indirect=True)


def assert_holds(now, then, path):
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key], f"{path} {key}")
    else:
        assert now == then, path


def assert_has_every_field(value):
    """A field that was added since must have a default that an old instance can reach."""
    if dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Exception):
        parts = vars(value).values()
    elif isinstance(value, dict):
        parts = value.values()
    else:
        parts = value if isinstance(value, list | tuple) else ()
    for part in parts:
        assert_has_every_field(part)


def test_every_public_name_and_argument_remains(release):
    today = surface()
    for name, then in json.loads((release / "surface.json").read_text()).items():
        now = today[name]
        assert set(then.get("names", ())) <= set(now.get("names", ())), name
        if "positional" in then:
            assert now["positional"][: len(then["positional"])] == then["positional"], name
            assert set(now["required"]) <= set(then["required"]), name
            assert now["any_keyword"] >= then["any_keyword"], name


def test_partial_replies_and_checks_keep_their_members(tiny):
    generate = strictcall.Generator(tiny, {"type": "array", "minItems": 9, "uniqueItems": True})
    assert [(it.keyword, it.path) for it in generate.checked_after] == [("uniqueItems", "#")]
    with pytest.raises(strictcall.TruncatedError) as caught:
        generate("Go", max_tokens=1)
    partial = caught.value.partial
    assert (partial.text, partial.raw_text, partial.reasoning) == ("[", "[", "")
    assert (partial.finish_reason, partial.tool_calls, partial.value) == ("length", (), None)
    assert (partial.usage.completion_tokens, partial.timings.forced_tokens) == (1, 1)
    assert (partial.shortened, partial.logprobs) == (False, None)


def test_output_types_open(load):
    assert load("output_types") == output_types()


def test_models_open(load):
    model = load("model")
    assert model.n_ctx() == 4096
    first, again = (model.create_chat_completion(user("Hi"), max_tokens=5) for _ in range(2))
    assert first["choices"] == again["choices"]
    assert load("model_with_dialect").dialect.name == model.dialect.name
    assert load("generator")("Go") == "yes"


def test_wrappers_open(load):
    chat = load("chat")
    assert (chat.invoke("Go").content, chat.max_tokens) == ("yes", 9)
    assert pickle.loads(pickle.dumps(chat.model_copy())).invoke("Go").content == "yes"
    assert load("llm").invoke("Go") == "yes"
    assert load("index_llm").complete("Go").text == "yes"
    vector = load("embeddings").embed_query("Go")
    assert any(vector) and load("index_embedding").get_text_embedding("Go") == vector


@pytest.mark.parametrize("name", ["structured", "structured_call"])
def test_structured_output_opens(script, load, name):
    script.say((json.dumps(dict(ORDER)), call("Order", **dict(ORDER))))
    assert load(name).invoke("Go") == ORDER


def test_bound_tools_open(script, load):
    script.say(call("count_stock", product="lamp"))
    assert load("chat_with_tools").invoke("Go").tool_calls[0]["args"] == {"product": "lamp"}


def test_values_open_whole(release, load):
    values = load("values")
    assert_has_every_field(values)
    for again in (values, pickle.loads(pickle.dumps(values))):
        for name, then in json.loads((release / "values.json").read_text()).items():
            assert_holds(contents(again[name]), then, name)


def test_a_moved_class_opens_before_anything_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[1].pattern)"
    run = [sys.executable, "-c", code, FOLDER / "73d2ba8" / "output_types.pickle"]
    assert subprocess.run(run, capture_output=True, text=True).stdout == "[0-9]+\n"


def test_no_fixture_names_a_folder(release):
    for path in release.iterdir():
        assert not re.search(rb"/\w+/[\w./-]*\.gguf", path.read_bytes()), path


@since_0_2
def test_given_options_stay(load):
    model, chat, index_llm = load("with_options")
    assert model._runtime._defaults["on_conflict"] == "warn"
    assert (chat.on_conflict, chat.keep_alive, chat.format) == ("warn", "5m", "json")
    assert index_llm.as_model()[1] == {"temperature": 0.1, "on_conflict": "warn", "max_tools": 3}
    assert load("embeddings_that_cut").truncate is True


def test_what_was_not_given_takes_the_default_of_today(load):
    for name in ("chat", "llm", "index_llm"):
        assert "on_conflict" not in load(name).as_model()[1]
    assert "on_conflict" not in load("model")._runtime._defaults
    assert load("embeddings").truncate is load("index_embedding").truncate is None


@since_0_2
def test_rerankers_open(load):
    Path(RERANKER).symlink_to(strictcall.starter_model("reranker"))
    for name in ("rerank", "index_rerank"):
        reranker = load(name)
        worse, better = reranker.rerank("How long do refunds take?", ["Hi.", "Refunds take a day."])
        assert worse < better and (reranker.top_n, reranker.truncate) == (1, None)


@since_0_2
def test_structured_output_with_raw_opens(script, load):
    script.say(json.dumps(dict(ORDER)))
    assert load("structured_with_raw").invoke("Go")["parsed"] == ORDER


def test_a_new_pickle_names_no_inner_module(release, load):
    kept = [load("values"), load("model_with_dialect"), load("generator"), load("chat_with_tools")]
    ours = re.findall(rb"(?<![a-z_])strictcall[a-z_.]*", pickle.dumps(kept))
    assert set(ours) == {b"strictcall", b"strictcall._pickles"}
