"""llama.cpp's RPC device on loopback, as `.ci/build_rpc.py` builds it. To llama.cpp it is a GPU."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from strictcall.engine.native.devices import ggml_function

HOST = "127.0.0.1"
_SET_PDEATHSIG = 1


@contextlib.contextmanager
def rpc_devices(folder, count):
    """Gives their servers' processes. The devices stay registered for the life of this process."""
    plugin = folder / "libggml-rpc.so"
    loaded = ggml_function("ggml_backend_load", ctypes.c_void_p, ctypes.c_char_p)(bytes(plugin))
    assert loaded, f"{plugin} did not load: build it with .ci/build_rpc.py"
    add = ctypes.CDLL(str(plugin)).ggml_backend_rpc_add_server
    add.restype, add.argtypes = ctypes.c_void_p, [ctypes.c_char_p]
    register = ggml_function("ggml_backend_register", None, ctypes.c_void_p)
    with contextlib.ExitStack() as stack:
        servers = []
        for _ in range(count):
            server, port = stack.enter_context(_serving(folder, plugin))
            register(add(f"{HOST}:{port}".encode()))
            servers.append(server)
        yield servers


@contextlib.contextmanager
def memory_limit(server, spare_bytes):
    """The device's allocations fail past so much more, though it still reports its memory free."""
    import resource

    pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[0])
    before = resource.prlimit(server.pid, resource.RLIMIT_AS)
    limit = pages * resource.getpagesize() + spare_bytes
    resource.prlimit(server.pid, resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_AS, before)


@contextlib.contextmanager
def _serving(folder, plugin):
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    command = [folder / "ggml-rpc-server", "--host", HOST, "--port", str(port), "--threads", "1"]
    environment = os.environ | {"GGML_BACKEND_PATH": str(plugin)}
    # An abort in llama.cpp skips every `finally`, so the kernel ends the server with this process.
    prctl = ctypes.CDLL(None).prctl
    options = {"env": environment, "preexec_fn": lambda: prctl(_SET_PDEATHSIG, signal.SIGTERM)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as server:
        try:
            deadline = time.monotonic() + 60
            while not _is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline, "no RPC server"
                time.sleep(0.05)
            yield server, port
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex((HOST, port))
