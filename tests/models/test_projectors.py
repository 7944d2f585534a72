"""A projector that comes with a name is fetched and loaded only when an image comes."""

import threading
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

import strictcall
from strictcall import InvalidRequestError, Model, ModelLoadError, image_part
from strictcall.engine.native import mtmd
from strictcall.engine.native.library import bindings
from strictcall.model import runtime_of
from strictcall.models import names
from tests.support.tiny import write_tiny_model, write_tiny_projector

pytestmark = pytest.mark.skipif(
    not hasattr(bindings(), "llama_model_n_embd_inp"), reason="needs a newer mtmd"
)
REPO, MODEL, PROJECTOR = "acme/tiny-GGUF", "Q8_0/tiny-Q4_K_M.gguf", "mmproj-vision-f16.gguf"
TEXT = [{"role": "user", "content": "Hi"}]
IMAGE = [{"role": "user", "content": [image_part(Image.new("RGB", (32, 32)))]}]
RESULT = [
    *TEXT,
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
    },
    IMAGE[0] | {"role": "tool", "tool_call_id": "1"},
]


def answers(model, messages, **options):
    reply = model.create_chat_completion(messages, max_tokens=1, **options)
    return reply["usage"]["completion_tokens"] == 1


@pytest.fixture
def weights(tmp_path):
    marks = {"control": ["<fake_token_around_image>", "<global-img>"], "added": ["\n\n"]}
    return Path(write_tiny_model(tmp_path / "model.gguf", **marks)).read_bytes()


@pytest.fixture
def projector(tmp_path):
    return lambda **changes: Path(write_tiny_projector(tmp_path / "p", **changes)).read_bytes()


@pytest.fixture
def vision(hub, weights, projector):
    hub.add(REPO, MODEL, data=weights)
    hub.add(REPO, PROJECTOR, data=projector())
    return hub


def test_it_is_fetched_for_the_first_image_and_the_model_stays_the_same(vision, go_offline):
    Model(REPO).close()
    vision.requests.clear()
    with Model(REPO) as model:
        runtime = runtime_of(model)
        assert answers(model, TEXT) and runtime.sees_images and runtime.identity
        assert vision.requests == []
        assert answers(model, IMAGE)
        assert vision.fetched == [MODEL, PROJECTOR]
        commit = runtime.path.parents[1].name
        assert set(vision.requests) == {f"/{REPO}/resolve/{commit}/{PROJECTOR}"}
        with Model(REPO) as later:
            assert runtime_of(later)._engine is runtime._engine
    go_offline()
    with Model(REPO) as model:
        assert answers(model, IMAGE) and runtime_of(model).identity == runtime.identity


def test_it_is_fetched_where_another_program_downloaded_the_model_alone(vision):
    hf_hub_download(REPO, MODEL)
    vision.requests.clear()
    with Model(REPO) as model:
        assert answers(model, TEXT) and vision.requests == []
        assert answers(model, IMAGE) and runtime_of(model).sees_images


@pytest.mark.parametrize(("offline", "cause"), [(False, "has no projector"), (True, "offline")])
def test_a_model_that_turns_out_to_have_none_says_so(hub, weights, go_offline, offline, cause):
    hub.add(REPO, MODEL, data=weights)
    hf_hub_download(REPO, MODEL)
    if offline:
        go_offline()
    with Model(REPO) as model:
        assert not runtime_of(model).sees_images
        with pytest.raises(InvalidRequestError, match=f"cannot see images.*{cause}"):
            answers(model, IMAGE)
        with pytest.warns(UserWarning, match="left out"):
            assert answers(model, RESULT)


def test_a_failed_download_fails_that_request_alone(vision):
    with Model(REPO) as model:
        vision.down = True
        with pytest.raises(ModelLoadError, match=f"Could not download {PROJECTOR}"):
            answers(model, IMAGE)
        vision.down = False
        assert answers(model, IMAGE)


def test_a_request_does_not_wait_for_the_download_past_its_timeout(vision, monkeypatch):
    go_on, download = threading.Event(), strictcall.models.hub.download
    names.resolve(REPO)
    monkeypatch.setattr(
        strictcall.models.hub,
        "download",
        lambda *it, **more: go_on.wait(30) and download(*it, **more),
    )
    with Model(REPO) as model:
        with pytest.raises(strictcall.RequestTimeoutError):
            answers(model, IMAGE, timeout=0.1)
        go_on.set()
        assert answers(model, IMAGE)
    assert vision.fetched == [MODEL, PROJECTOR]


def test_pull_fetches_the_nearest_one_for_use_offline(hub, go_offline):
    others = ["mmproj-big-f16.gguf", "mmproj-tiny-f32.gguf", "other/mmproj-tiny-f16.gguf"]
    hub.add(REPO, MODEL, "mmproj-tiny-f16.gguf", *others)
    assert names.resolve(REPO, {"mmproj_path": False}, refresh=True).projector is None
    assert hub.fetched == [MODEL]
    names.resolve(REPO, refresh=True)
    go_offline()
    assert names.resolve(REPO).projector.fetch().read_text() == "mmproj-tiny-f16.gguf"


@pytest.mark.parametrize("folder", [{}, {"local_dir": "files"}])
def test_from_pretrained_comes_with_it(vision, folder):
    with Model.from_pretrained(REPO, **folder) as model:
        assert answers(model, IMAGE)


def test_from_pretrained_opens_for_text_where_it_cannot_be_fetched(vision, go_offline):
    names.resolve(REPO)
    go_offline()
    with pytest.warns(UserWarning, match="without its projector"):
        model = Model.from_pretrained(REPO)
    with model:
        assert answers(model, TEXT)


@pytest.mark.parametrize("load", [Model, Model.from_pretrained])
def test_one_for_audio_leaves_text_and_agents_working(vision, monkeypatch, load):
    monkeypatch.setattr(mtmd.mtmd_bindings(), "mtmd_support_vision", lambda _: False)
    with load(REPO) as model:
        assert answers(model, TEXT)
        with pytest.raises(InvalidRequestError, match="not for images"):
            answers(model, IMAGE)
        with pytest.warns(UserWarning, match="left out"):
            assert answers(model, RESULT)


def test_older_bindings_leave_text_working(vision, monkeypatch):
    names.resolve(REPO, refresh=True)
    monkeypatch.delattr(mtmd.mtmd_bindings(), "mtmd_helper_log_set")
    mtmd.mtmd_bindings.cache_clear()
    with Model(REPO) as model:
        assert answers(model, TEXT)
        with pytest.raises(ModelLoadError, match="newer llama-cpp-python"):
            answers(model, IMAGE)


def test_ollamas_is_used_or_blamed_when_an_image_comes(ollama_pull, weights, projector):
    place = "ollama.example/library/vision/latest"
    ollama_pull(place, model=weights, projector=projector())
    with Model("ollama:vision") as model:
        assert answers(model, IMAGE)
    ollama_pull(place, model=weights, projector=projector(without="clip.projector_type"))
    with Model("ollama:vision") as model:
        assert answers(model, TEXT)
        with pytest.raises(ModelLoadError, match="Ollama's own conversion"):
            answers(model, IMAGE)
