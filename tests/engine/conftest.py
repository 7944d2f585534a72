import os
from pathlib import Path

import pytest

from strictcall.engine.native import devices
from strictcall.engine.pool import ENGINES
from tests.support.rpc import rpc_devices


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """On the RPC devices every GPU test can run, so one that is skipped has failed."""
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and os.environ.get("STRICTCALL_TEST_RPC"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(scope="session")
def rpc_servers():
    """The process behind each RPC device. There are none unless STRICTCALL_TEST_RPC is set."""
    folder = os.environ.get("STRICTCALL_TEST_RPC")
    if not folder:
        yield []
        return
    with rpc_devices(Path(folder).resolve(), 2) as servers:
        yield servers
        # llama.cpp aborts if it frees a buffer of a server that has gone.
        ENGINES.close()


@pytest.fixture(autouse=True)
def gpu(request):
    if request.node.get_closest_marker("gpu"):
        if request.getfixturevalue("rpc_servers"):
            assert devices.gpus()
        elif not devices.gpus():
            pytest.skip("no GPU, and STRICTCALL_TEST_RPC is not set")
