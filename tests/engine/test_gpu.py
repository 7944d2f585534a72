"""`pytest -m gpu` runs on a real GPU, or on llama.cpp's RPC device as docs/gpu.md describes."""

import re
from pathlib import Path

import pytest
from PIL import Image

from strictcall import Generator, Model, ModelLoadError, Regex, image_part
from strictcall.cli import main
from strictcall.engine.native import devices
from strictcall.engine.native.library import bindings, diverted_log
from strictcall.engine.native.memory import estimate_memory
from strictcall.engine.placement.fitting import MARGIN
from strictcall.options.loading import Settings
from tests.support.engine import Submitted, record_passes
from tests.support.rpc import memory_limit
from tests.support.shop import Order
from tests.support.tiny import ARCHITECTURES, write_tiny_model, write_tiny_projector

pytestmark = pytest.mark.gpu
MIB = 2**20
KETTLES = "Send 12 kettles to Lisbon"
VISION_MARKS = ["<|vision_start|>", "<|vision_end|>"]
ALL_GPUS = devices.gpus


@pytest.fixture(autouse=True)
def one_gpu(gpu, monkeypatch):
    """An RPC device reports all of the machine's memory, into which contexts would grow."""
    leave(monkeypatch, 1024 * MIB)


def leave(monkeypatch, *spare):
    """So many GPUs, each with so many bytes to spare."""
    if len(ALL_GPUS()) < len(spare):
        pytest.skip(f"needs {len(spare)} GPUs")
    pairs = zip(ALL_GPUS(), spare, strict=False)
    small = [gpu._replace(free_bytes=MARGIN + size) for gpu, size in pairs]
    monkeypatch.setattr(devices, "gpus", lambda: small)


def assert_extracts(model):
    orders = Generator(model, Order).batch([KETTLES] * 3, temperature=0)
    assert {(order.quantity, order.city) for order in orders} == {(12, "Lisbon")}


@pytest.mark.parametrize(
    ("settings", "layers"),
    [({}, 31), ({"n_gpu_layers": 10}, 10), ({"main_gpu": 0, "tensor_split": [1]}, 31)],
)
def test_layers_are_offloaded(starter_path, caplog, settings, layers):
    with caplog.at_level("INFO", "strictcall"), Model(starter_path, **settings) as model:
        assert_extracts(model)
    assert f"offloaded {layers}/31 layers" in caplog.text


def test_cache_types_are_honoured(starter_path, caplog):
    with caplog.at_level("INFO", "strictcall"), Model(starter_path, type_k=8, type_v=8) as model:
        assert_extracts(model)
    assert "K (q8_0)" in caplog.text


def on_the_gpu(log, gpu=None):
    """The MiB of weights, cache and working memory that llama.cpp says it took there."""
    # An RPC device's buffers are named after its server.
    device = (gpu.description if gpu.backend == "RPC" else gpu.name) if gpu else ""
    sizes = re.findall(r"(\S+) +(?:model|KV|RS|compute) buffer size = *([\d.]+)", log)
    own = [size for name, size in sizes if device in name and not re.search("CPU|Host", name)]
    return sum(map(float, own))


@pytest.mark.parametrize("kind", [*ARCHITECTURES, "experts", "starter"])
def test_the_estimate_is_what_the_gpu_is_given(starter_path, tmp_path, caplog, kind):
    path = starter_path if kind == "starter" else write_tiny_model(tmp_path / "tiny.gguf", kind)
    given = {"n_ctx": 4096, "n_seq_max": 8, "n_batch": 512, "n_ubatch": 512, "split_mode": 0}
    needs = estimate_memory(Path(path), Settings(**given))
    with caplog.at_level("INFO", "strictcall"):
        Model(path, **given).close()
    estimate = needs.compute + sum(layer.weights + layer.cache for layer in needs.layers)
    assert estimate / MIB == pytest.approx(on_the_gpu(caplog.text), rel=0.05, abs=0.5)


def test_only_the_layers_that_fit_are_offloaded(starter_path, caplog, monkeypatch):
    spare = estimate_memory(Path(starter_path), Settings()).compute + 150 * MIB
    leave(monkeypatch, spare)
    with caplog.at_level("INFO", "strictcall"), Model(starter_path) as model:
        assert_extracts(model)
    assert 0 < int(re.search(r"offloaded (\d+)/31 layers", caplog.text)[1]) < 31
    assert 0.8 * spare < on_the_gpu(caplog.text) * MIB <= spare


def test_a_full_gpu_is_left_alone(starter_path, caplog, monkeypatch):
    leave(monkeypatch, 0)
    with caplog.at_level("INFO", "strictcall"), Model(starter_path) as model:
        assert_extracts(model)
    assert on_the_gpu(caplog.text) == 0


def test_experts_can_stay_on_the_cpu(tmp_path, caplog):
    path = write_tiny_model(tmp_path / "experts.gguf", "experts")
    weights, replies = [], []
    for n_cpu_moe in (0, 2):
        caplog.clear()
        with caplog.at_level("INFO", "strictcall"), Model(path, n_cpu_moe=n_cpu_moe) as model:
            replies.append(Submitted(model, model.tokenize(KETTLES), 1).wait().scores[0])
        weights.append(on_the_gpu("\n".join(re.findall(".*model buffer.*", caplog.text))))
    assert weights[0] - weights[1] == pytest.approx(1.5, abs=0.05)
    assert replies[0] == pytest.approx(replies[1], abs=0.05)


def test_doctor_lists_the_device(capsys):
    assert main(["doctor"]) == 0
    assert f"{devices.gpus()[0].name} (" in capsys.readouterr().out


def test_the_gpus_are_those_that_llama_cpp_would_take(tiny_path):
    llama = bindings()
    params = llama.llama_model_default_params()
    params.vocab_only = True
    with diverted_log() as lines:
        llama.llama_model_free(llama.llama_model_load_from_file(tiny_path.encode(), params))
    assert re.findall(r"using device (\S+)", "\n".join(lines)) == [it.name for it in ALL_GPUS()]


def test_each_of_two_gpus_gets_what_it_has_room_for(starter_path, caplog, monkeypatch):
    leave(monkeypatch, 0, 0)
    compute = estimate_memory(Path(starter_path), Settings()).compute
    spare = compute + 60 * MIB, compute + 140 * MIB
    leave(monkeypatch, *spare)
    with caplog.at_level("INFO", "strictcall"), Model(starter_path) as model:
        assert_extracts(model)
    taken = [on_the_gpu(caplog.text, gpu) * MIB for gpu in devices.gpus()]
    assert 40 * MIB < taken[0] <= spare[0]
    assert 120 * MIB < taken[1] <= spare[1]


def test_the_projector_is_on_the_models_gpu(tmp_path, caplog, monkeypatch):
    leave(monkeypatch, 1024 * MIB, 1024 * MIB)
    path = write_tiny_model(tmp_path / "tiny.gguf", "mrope", control=VISION_MARKS)
    projector = write_tiny_projector(tmp_path / "projector.gguf", "grid")
    with caplog.at_level("INFO", "strictcall"):
        model = Model(path, mmproj_path=projector, split_mode=0, main_gpu=1)
    with model:
        prompt = [image_part(Image.new("RGB", (64, 48))), "Yes?"]
        assert Generator(model, bool)(prompt, on_conflict="allow") in (True, False)
    first, second = devices.gpus()
    projectors = "\n".join(line for line in caplog.messages if re.match("mtmd|clip|reserve", line))
    assert on_the_gpu(projectors, second) > 0
    assert on_the_gpu(caplog.text, first) == 0


def test_a_load_that_the_device_refuses_steps_down(starter_path, caplog, rpc_servers):
    if not rpc_servers:
        pytest.skip("only an RPC device can be kept short of the memory that it reports")
    with memory_limit(rpc_servers[0], 250 * MIB), caplog.at_level("INFO", "strictcall"):
        with pytest.raises(ModelLoadError, match="alloc"), pytest.warns(match="trying all layers"):
            Model(starter_path, n_gpu_layers=-1, n_ctx=16384)
        with pytest.warns(RuntimeWarning, match="did not fit on the GPU") as warned:
            model = Model(starter_path)
    with model:
        assert_extracts(model)
    assert "context made larger" in str(warned[0].message)
    assert 0 < int(re.findall(r"offloaded (\d+)/31 layers", caplog.text)[-1]) < 31


@pytest.mark.parametrize("kind", ["plain", "window"])
def test_drafts_save_passes_and_change_no_reply(tmp_path, kind):
    path = write_tiny_model(tmp_path / "tiny.gguf", kind)
    output = Regex(r"(one [ab], two [cd], three [ef]; ){6}")

    def result(draft):
        with Model(path, draft=draft) as model:
            return Generator(model, output).result("Count.", temperature=0, logprobs=True)

    plain, drafted = result(False), result(True)
    assert drafted.text == plain.text
    scores = [[token.logprob for token in it.logprobs] for it in (plain, drafted)]
    assert scores[1] == pytest.approx(scores[0], abs=0.05)
    assert drafted.timings.forward_passes < plain.timings.forward_passes / 2


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_64_requests_share_passes_and_get_their_own_logits(tmp_path, monkeypatch, kind):
    with Model(write_tiny_model(tmp_path / "tiny.gguf", kind)) as model:
        prompts = [model.tokenize(f"{number} kettles go to {number**3}") for number in range(64)]
        passes = record_passes(model, monkeypatch)
        together = [job.wait() for job in [Submitted(model, it, 40) for it in prompts]]
        assert max(map(len, passes)) == 64
        for job in together[::7]:
            with Model(model.model_path, n_gpu_layers=0, n_ctx=256) as on_cpu:
                alone = Submitted(on_cpu, job.prompt + job.output[:-1], 1).wait()
            assert job.scores[-1] == pytest.approx(alone.scores[0], abs=0.05)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_check_finds_no_fault(tmp_path, capsys, kind):
    assert main(["doctor", write_tiny_model(tmp_path / "tiny.gguf", kind), "--check"]) == 0
    printed = capsys.readouterr().out
    assert re.search(rf"Placement: (\d+) of \1 layers on {devices.gpus()[0].name};", printed)
    assert "Not checked" not in printed
