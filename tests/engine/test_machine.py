"""Cores, devices, the load mode and sizes are taken as llama.cpp takes them."""

import ctypes
import os
import platform
import re
import subprocess
from pathlib import Path

import gguf
import pytest

from strictcall import Model, ModelLoadError
from strictcall.engine.native import devices, memory, weights
from strictcall.engine.native.devices import Device
from strictcall.engine.native.library import bindings
from strictcall.engine.placement import hardware, offload
from strictcall.options.loading import Settings
from tests.support import tiny
from tests.support.tiny import WIDTH, write_tiny_model

asks_llama_cpp = pytest.mark.skipif(
    not hasattr(bindings().llama_model_params, "no_alloc"), reason="needs a load with no_alloc"
)


@pytest.mark.parametrize(
    ("performance", "allowed", "quota", "threads"),
    [
        ("0-11", range(20), "", 6),
        ("0-7,8,9-11", range(20), "", 6),
        ("0-11", range(12, 20), "", 8),
        ("0-11", range(20), "300000 100000", 3),
        ("", range(20), "", 14),
    ],
)
def test_a_hybrid_cpu_runs_on_its_performance_cores(
    monkeypatch, performance, allowed, quota, threads
):
    """Six cores of two threads each, and eight efficiency cores."""
    files = {"/sys/devices/cpu_core/cpus": performance, "/sys/fs/cgroup/cpu.max": quota}
    for cpu in range(20):
        siblings = f"{cpu & ~1}-{cpu | 1}" if cpu < 12 else str(cpu)
        files[f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = siblings
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
    monkeypatch.setattr(hardware, "_read", lambda path: files.get(path, ""))
    assert hardware.available_cpus() == threads


@pytest.mark.parametrize(("answer", "threads"), [(b"10\n", 10), (b"", 7)])
def test_a_mac_runs_on_its_performance_cores(monkeypatch, answer, threads):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 14)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: answer)
    monkeypatch.setattr(hardware, "_read", lambda _: "")
    uncached = hardware._apple_performance_cores.__wrapped__
    monkeypatch.setattr(hardware, "_apple_performance_cores", uncached)
    assert hardware.available_cpus() == threads


@pytest.mark.skipif(not hasattr(bindings(), "LLAMA_LOAD_MODE_AUTO"), reason="no such mode yet")
@pytest.mark.parametrize(
    ("given", "mode"),
    [
        ({}, "AUTO"),
        ({"use_mmap": True}, "MMAP"),
        ({"use_mmap": False}, "NONE"),
        ({"use_mlock": True}, "MMAP_MLOCK"),
        ({"use_mmap": False, "use_mlock": True}, "MLOCK"),
    ],
)
def test_the_load_mode_is_llama_cpps_unless_one_is_given(given, mode):
    params = weights._model_params(Settings(**given), 0, dry=False)
    assert params.load_mode == getattr(bindings(), f"LLAMA_LOAD_MODE_{mode}")


def device(name, card=None, kind="GPU", size=2**34):
    return Device(name, "", kind, size, size, name.rstrip("0123456789"), card)


INTEGRATED = [device(name, kind="integrated GPU") for name in ("ROCm0", "ROCm1", "Vulkan0")]


@pytest.mark.parametrize(
    ("found", "used"),
    [
        ([device("CUDA0", "a"), device("Vulkan0", "b"), device("Vulkan1", "a")], "CUDA0 Vulkan0"),
        ([device("Vulkan0"), device("Vulkan1"), device("CPU", kind="CPU")], "Vulkan0 Vulkan1"),
        ([*INTEGRATED, device("CUDA0"), device("RPC0")], "RPC0 CUDA0"),
        ([*INTEGRATED, device("RPC0")], "RPC0 ROCm0 ROCm1"),
    ],
)
def test_each_card_counts_once_and_in_llama_cpps_order(monkeypatch, found, used):
    monkeypatch.setattr(devices, "devices", lambda: found)
    assert [gpu.name for gpu in devices.gpus()] == used.split()


@pytest.mark.skipif(platform.system() == "Windows", reason="symbols are found by library there")
def test_devices_are_listed_by_the_ggml_that_runs_the_model():
    ours = devices.ggml_function("ggml_backend_dev_count", ctypes.c_size_t)
    theirs = bindings().llama_cpp._lib.ggml_backend_dev_count
    assert ctypes.cast(ours, ctypes.c_void_p).value == ctypes.cast(theirs, ctypes.c_void_p).value


def write_glm(path, heads):
    """Two layers, and so many MTP heads."""
    writer = gguf.GGUFWriter(path, "glm4")
    sizes = {"context_length": 256, "embedding_length": WIDTH, "feed_forward_length": WIDTH}
    sizes |= {"attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    sizes |= {"block_count": 2 + heads, "nextn_predict_layers": heads}
    tiny._set(writer, {f"glm4.{key}": value for key, value in sizes.items()})
    vector, table = (WIDTH,), (tiny._add_vocabulary(writer, (), ()), WIDTH)
    layer = dict.fromkeys("attn_norm post_attention_norm ffn_norm post_ffw_norm".split(), vector)
    layer |= dict.fromkeys("attn_q attn_k attn_v attn_output ffn_down".split(), (WIDTH, WIDTH))
    layer |= {"ffn_up": (2 * WIDTH, WIDTH)}
    head = {"nextn.eh_proj": (WIDTH, 2 * WIDTH), "nextn.enorm": vector, "nextn.hnorm": vector}
    shapes = {"token_embd": table, "output": table, "output_norm": vector}
    for number, own in enumerate([layer] * 2 + [layer | head] * heads):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in own.items()}
    return Path(tiny._write(writer, {f"{name}.weight": it for name, it in shapes.items()}, 0))


@pytest.mark.skipif(not hasattr(bindings().llama_model_params, "load_mtp"), reason="no MTP yet")
def test_an_mtp_head_is_a_layer_that_takes_no_memory(tmp_path):
    plain, with_head = (
        memory.estimate_memory(write_glm(tmp_path / f"{heads}.gguf", heads), Settings()).layers
        for heads in (0, 1)
    )
    assert with_head == [*plain[:2], (0, 0, 0), plain[2]]


@asks_llama_cpp
@pytest.mark.parametrize(
    ("kind", "reworded", "missing"),
    [
        ("plain", r"llama_kv_cache.*", "the cache"),
        ("hybrid", r"llama_kv_cache: size", "the cache"),
        ("hybrid", r"llama_memory_recurrent: size", "the cache"),
        ("plain", r"compute buffer size", "its working memory"),
    ],
)
def test_a_size_that_the_log_lacks_is_an_error(tmp_path, monkeypatch, kind, reworded, missing):
    read = memory.read_report
    monkeypatch.setattr(
        memory,
        "read_report",
        lambda lines, *rest, **more: read(
            [re.sub(reworded, "", it) for it in lines], *rest, **more
        ),
    )
    monkeypatch.setattr(devices, "gpus", lambda: [device("GPU0")])
    path = write_tiny_model(tmp_path / "tiny.gguf", kind)
    with pytest.raises(ModelLoadError, match=f"size of {missing}.*Pass n_gpu_layers"):
        Model(path)
    Model(path, n_gpu_layers=-1).close()


def test_a_gpu_that_reports_no_memory_is_not_taken_for_full(tiny_path, monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: [device("OpenCL0", size=0)])
    with pytest.raises(ModelLoadError, match="how much memory OpenCL0 has"):
        Model(tiny_path)
    [attempt] = offload.attempts(Path(tiny_path), Settings(n_gpu_layers=2))
    assert (attempt.layers, attempt.headroom) == (2, None)


@asks_llama_cpp
@pytest.mark.parametrize("kind", ["plain", "recurrent"])
def test_sizes_that_are_worked_out_are_near_llama_cpps(tmp_path, monkeypatch, kind):
    path, settings = Path(write_tiny_model(tmp_path / "tiny.gguf", kind)), Settings(n_seq_max=64)
    asked = memory.estimate_memory(path, settings)
    monkeypatch.setattr(memory, "_can_ask", lambda: False)
    guessed = memory.estimate_memory(path, settings)
    assert guessed.layers[0].cache == pytest.approx(asked.layers[0].cache, rel=0.1)
    assert guessed.compute > asked.compute / 10
