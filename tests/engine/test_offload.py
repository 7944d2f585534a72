"""The decisions about a GPU, with made-up devices. test_gpu.py runs real ones."""

import functools
import re
import warnings
from pathlib import Path

import gguf
import pytest

import strictcall
from strictcall import Generator, Model, errors
from strictcall.engine.native import devices, memory
from strictcall.engine.native.library import OutOfMemoryError, bindings
from strictcall.engine.native.weights import Weights
from strictcall.engine.placement import fitting, hardware, offload
from strictcall.engine.placement.fitting import MARGIN, Layer, MemoryEstimate, OffloadOptions
from strictcall.options.loading import Settings
from tests.support.tiny import ARCHITECTURES, write_tiny_model, write_tiny_projector

MIB = 2**20
DENSE = MemoryEstimate([Layer(100, cache=20)] * 10 + [Layer(50)], compute=30, cell_bytes=7)
MIXTURE = MemoryEstimate([Layer(100, experts=90, cache=20)] * 10 + [Layer(50)], compute=30)
asks_llama_cpp = pytest.mark.skipif(
    not hasattr(bindings().llama_model_params, "no_alloc"), reason="needs a load with no_alloc"
)


def pretend(monkeypatch, *spare_mebibytes):
    found = [
        devices.Device(f"GPU{number}", "", "GPU", MARGIN + int(size * MIB), 2**34)
        for number, size in enumerate(spare_mebibytes)
    ]
    monkeypatch.setattr(devices, "gpus", lambda: found)
    monkeypatch.setattr(errors, "_warned", set())


def fit(needs, *spare, **options):
    return fitting.fit(needs, [MARGIN + size for size in spare], OffloadOptions(**options))


def logged_mebibytes(log, kinds):
    return sum(map(float, re.findall(rf"(?:{kinds}) buffer size = *([\d.]+)", log)))


@asks_llama_cpp
@pytest.mark.parametrize("kind", [*ARCHITECTURES, "experts"])
@pytest.mark.parametrize(
    "given",
    [{}, {"type_k": 8, "type_v": 8, "flash_attn": True}, {"swa_full": False, "n_seq_max": 64}],
)
def test_the_estimate_is_what_llama_cpp_allocates(tmp_path, caplog, monkeypatch, kind, given):
    pretend(monkeypatch)
    monkeypatch.setattr(hardware, "gpu_platform", lambda: None)
    path = write_tiny_model(tmp_path / "tiny.gguf", kind)
    given = {"n_ctx": 4096, "n_seq_max": 8, "use_mmap": False} | given
    needs = memory.estimate_memory(Path(path), Settings(**given))
    with caplog.at_level("INFO", "strictcall"):
        Model(path, **given).close()
    cache = sum(layer.cache for layer in needs.layers) / MIB
    assert cache == pytest.approx(logged_mebibytes(caplog.text, "KV|RS"), abs=0.02) != 0
    weights = (needs.inputs + sum(layer.weights for layer in needs.layers)) / MIB
    # On a CPU, a tied table is held once.
    assert weights == pytest.approx(logged_mebibytes(caplog.text, "model"), abs=0.08)


@asks_llama_cpp
def test_each_layer_is_charged_for_its_own_cache(tmp_path):
    def caches(kind, **given):
        path = Path(write_tiny_model(tmp_path / f"{kind}.gguf", kind))
        needs = memory.estimate_memory(
            path, Settings(n_ctx=8192, n_batch=512, n_ubatch=512, **given)
        )
        return [round(layer.cache / MIB, 1) for layer in needs.layers]

    assert caches("hybrid") == [0, 2, 0]
    assert caches("window", swa_full=False, n_seq_max=16) == [0.2] * 5 + [2, 0]


def test_all_parts_of_a_split_file_are_counted(tmp_path, monkeypatch):
    whole = memory.estimate_memory(Path(write_tiny_model(tmp_path / "whole.gguf")), Settings())
    monkeypatch.setattr(gguf, "GGUFWriter", functools.partial(gguf.GGUFWriter, split_max_tensors=8))
    write_tiny_model(tmp_path / "[split].gguf")
    assert memory.estimate_memory(tmp_path / "[split]-00001-of-00003.gguf", Settings()) == whole


@asks_llama_cpp
def test_the_cost_of_a_cell_predicts_a_longer_context(starter_path):
    short, long = (
        memory.estimate_memory(Path(starter_path), Settings(n_ctx=it)) for it in (2048, 8192)
    )

    def total(needs):
        return needs.compute + sum(layer.cache for layer in needs.layers)

    assert total(short) + 6144 * short.cell_bytes == pytest.approx(total(long), rel=0.05)


@pytest.mark.parametrize(("kind", "caches"), [("plain", [2, 2, 0]), ("hybrid", [0, 2, 0])])
def test_without_such_a_load_the_cache_is_worked_out(tmp_path, monkeypatch, kind, caches):
    monkeypatch.setattr(memory, "_can_ask", lambda: False)
    needs = memory.estimate_memory(Path(write_tiny_model(tmp_path / "tiny.gguf", kind)), Settings())
    assert [layer.cache / MIB for layer in needs.layers] == caches


@pytest.mark.parametrize(
    ("spare", "options", "counts"),
    [
        ([1280], {}, (11,)),
        # A layer of the CPU's is copied over for long prompts, which takes 100 more.
        ([1279], {}, (10,)),
        ([500], {}, (3,)),
        ([500], {"op_offload": False}, (4,)),
        ([500], {"op_offload": False, "cache_on_gpu": False}, (5,)),
        ([650, 700], {}, (5, 6)),
        ([5000, 5000], {}, (6, 5)),
        ([0, 5000], {}, (0, 11)),
        ([-MARGIN, 500], {}, (0, 4)),
        ([500, 5000], {"split": [1, 1]}, (3, 3)),
        ([5000, 0], {"split": [1]}, (11, 0)),
        ([70], {}, (0,)),
    ],
)
def test_as_many_layers_as_fit_with_a_margin_on_each_device(spare, options, counts):
    placement = fit(DENSE, *spare, **options)
    assert placement.counts == counts
    assert all(taken <= max(size, 0) for taken, size in zip(placement.taken, spare, strict=True))


@pytest.mark.parametrize(
    ("spare", "options", "layers", "cpu_experts"),
    [
        (1280, {}, 11, 0),
        (1000, {}, 11, 5),
        (470, {}, 11, 10),
        (300, {}, 5, 10),
        (500, {"cpu_experts": 0}, 3, 0),
        (5000, {"cpu_experts": 2}, 11, 2),
    ],
)
def test_experts_leave_the_gpu_before_layers_do(spare, options, layers, cpu_experts):
    placement = fit(MIXTURE, spare, **options)
    assert (placement.layers, placement.cpu_experts) == (layers, cpu_experts)


def test_headroom_is_set_by_the_device_that_fills_first():
    def room(*spare, **options):
        free = [MARGIN + size for size in spare]
        return fitting.headroom(DENSE, free, fit(DENSE, *spare, **options))

    assert room(2000) == (720, 7, 0)
    # The first holds six of the ten caches, and has 60 left.
    assert room(810, 5000, split=[1, 1]).free_bytes == 100
    assert room(1000) is None


def first_attempt(path, **given):
    return next(offload.attempts(Path(path), Settings(**given)))


@asks_llama_cpp
def test_the_settings_decide_what_fits(starter_path, monkeypatch):
    pretend(monkeypatch, memory.estimate_memory(Path(starter_path), Settings()).compute / MIB + 100)

    def layers(**given):
        return first_attempt(starter_path, **given).layers

    assert 0 < layers() < layers(type_k=8, type_v=8) < layers(offload_kqv=False)
    assert layers(n_gpu_layers=-1) == -1
    pretend(monkeypatch, 0, 1000)
    assert layers(split_mode=0) == 0
    assert layers(split_mode=0, main_gpu=1) == 31
    assert first_attempt(starter_path).settings.tensor_split == (0, 31)
    with pytest.raises(strictcall.InvalidRequestError, match="main_gpu is 2"):
        layers(split_mode=0, main_gpu=2)


def test_a_projector_has_room_kept_for_it(tmp_path, monkeypatch):
    pretend(monkeypatch, 300)
    path = write_tiny_model(tmp_path / "tiny.gguf")
    write_tiny_projector(tmp_path / "mmproj-tiny.gguf")
    assert first_attempt(path).layers == 0
    assert first_attempt(path, mmproj_path=False).layers == 3


def test_experts_that_do_not_fit_are_kept_on_the_cpu(tmp_path, monkeypatch, caplog):
    path = write_tiny_model(tmp_path / "experts.gguf", "experts")
    needs = memory.estimate_memory(Path(path), Settings(op_offload=False))
    whole = needs.compute + sum(layer.weights + layer.cache for layer in needs.layers)
    pretend(monkeypatch, (whole - 1000) / MIB)
    with caplog.at_level("DEBUG", "strictcall"), Model(path, op_offload=False) as model:
        assert Generator(model, bool)("Yes?", on_conflict="allow") in (True, False)
    moved = set(re.findall(r"tensor (\S+) .* overridden", caplog.text))
    assert moved == {f"blk.0.ffn_{name}_exps.weight" for name in ("gate", "up", "down")}
    assert "3 of 3 layers, without the experts of 1" in caplog.text


def test_n_cpu_moe_on_a_dense_model_is_not_ignored_in_silence(tiny_path, monkeypatch):
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(strictcall.ArgumentWarning, match="n_cpu_moe"):
        Model(tiny_path, n_cpu_moe=1).close()


@pytest.mark.parametrize(("most", "steps"), [(1, [3, 2, 1]), (-1, [3, 2, 1, 0])])
def test_loading_steps_down_unless_the_count_was_given(tiny_path, monkeypatch, most, steps):
    load, tried = Weights.load, []

    def short_of_memory(path, given, layers, *measuring):
        if not measuring:
            tried.append(layers)
            # A device takes working memory even if it has no layers.
            if layers > most and given.main_gpu != -1:
                raise OutOfMemoryError("failed to allocate")
        return load(path, given, layers, *measuring)

    pretend(monkeypatch, 1000)
    monkeypatch.setattr(Weights, "load", short_of_memory)
    with pytest.warns(RuntimeWarning, match="did not fit"), Model(tiny_path, n_ctx=700) as model:
        assert Generator(model, bool)("Yes?", on_conflict="allow") in (True, False)
    assert list(dict.fromkeys(tried)) == steps
    with pytest.raises(strictcall.ModelLoadError, match="allocate"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Model(tiny_path, n_gpu_layers=3)


def test_the_load_that_measures_follows_kv_overrides(tmp_path, monkeypatch):
    pretend(monkeypatch, 1000)
    path = write_tiny_model(tmp_path / "odd.gguf", metadata={"tokenizer.ggml.model": "nonesuch"})
    with Model(path, kv_overrides={"tokenizer.ggml.model": "llama"}) as model:
        assert len(model.tokenize("abc")) == 3


def test_the_explanation_says_what_goes_where_and_why(starter_path, monkeypatch):
    def explain(**given):
        return "\n".join(offload.explain(Path(starter_path), Settings(**given)))

    pretend(monkeypatch, 200, 150)
    said = explain()
    assert "180 MiB for the cache" in said
    on_devices = [int(count) for count in re.findall(r"GPU\d: (\d+) layers", said)]
    assert f"{sum(on_devices)} of 31 layers fit" in said
    assert len(on_devices) == 2
    pretend(monkeypatch, 50)
    assert "do not fit" in explain(n_gpu_layers=-1)
    assert "smaller n_ctx" in explain()
    pretend(monkeypatch)
    assert "sees no GPU" in explain()


def test_a_gpu_beside_a_cpu_build_gets_one_warning(tiny_path, monkeypatch):
    pretend(monkeypatch)
    monkeypatch.setattr(hardware, "gpu_platform", lambda: "CUDA")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (701, 702):
            Model(tiny_path, n_ctx=size).close()
    assert ["has a CUDA GPU" in str(warning.message) for warning in caught] == [True]
