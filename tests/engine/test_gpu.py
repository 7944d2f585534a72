"""`pytest -m gpu` runs on a real GPU, or on llama.cpp's RPC back end as docs/gpu.md describes."""

import ctypes
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

from strictcall import Generator, Model
from strictcall.cli import main
from strictcall.engine.native import devices
from strictcall.engine.native.memory import estimate_memory
from strictcall.engine.placement.fitting import MARGIN
from strictcall.options.loading import Settings
from tests.support.engine import Submitted
from tests.support.shop import Order
from tests.support.tiny import ARCHITECTURES, write_tiny_model

pytestmark = pytest.mark.gpu
MIB = 2**20
KETTLES = "Send 12 kettles to Lisbon"


@pytest.fixture(scope="module", autouse=True)
def gpu():
    server = os.environ.get("STRICTCALL_TEST_RPC_SERVER")
    process = start_rpc_device(server) if server else None
    if not devices.gpus():
        pytest.skip("no GPU, and STRICTCALL_TEST_RPC_SERVER is not set")
    yield
    if process:
        process.terminate()
        process.wait()


def start_rpc_device(server):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [server, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    for _ in range(100):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.1)
    add = devices.ggml_function("ggml_backend_rpc_add_server", ctypes.c_void_p, ctypes.c_char_p)
    register = devices.ggml_function("ggml_backend_register", None, ctypes.c_void_p)
    register(add(f"127.0.0.1:{port}".encode()))
    return process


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


def on_the_gpu(log):
    """The MiB of weights, cache and working memory that llama.cpp says it took there."""
    sizes = re.findall(r"(\S+) +(?:model|KV|RS|compute) buffer size = *([\d.]+)", log)
    return sum(float(size) for name, size in sizes if not re.search("CPU|Host", name))


def leave(monkeypatch, spare):
    small = devices.gpus()[0]._replace(free_bytes=MARGIN + spare)
    monkeypatch.setattr(devices, "gpus", lambda: [small])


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
