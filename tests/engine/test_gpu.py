"""`pytest -m gpu` runs on a real GPU, or on llama.cpp's RPC back end as docs/gpu.md describes."""

import ctypes
import os
import socket
import subprocess
import time

import pytest

from strictcall import Generator, Model
from strictcall.cli import main
from strictcall.engine.native import devices
from tests.support.shop import Order

pytestmark = pytest.mark.gpu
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


def test_only_the_layers_that_fit_are_offloaded(starter_path, caplog, monkeypatch):
    small = devices.gpus()[0]._replace(free_bytes=2**30 + 110 * 2**20)
    monkeypatch.setattr(devices, "gpus", lambda: [small])
    with caplog.at_level("INFO", "strictcall"), Model(starter_path) as model:
        assert_extracts(model)
    assert "offloaded 10/31 layers" in caplog.text


def test_doctor_lists_the_device(capsys):
    assert main(["doctor"]) == 0
    assert f"{devices.gpus()[0].name} (" in capsys.readouterr().out
