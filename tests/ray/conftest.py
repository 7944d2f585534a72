import tempfile

import pytest

_LOCAL_ONLY = {
    # Despite its name, this keeps every Ray process on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}


@pytest.fixture(scope="module")
def cluster():
    """Two nodes on this machine. Each has one "model" resource, so two models never share one."""
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        for name, value in {**_LOCAL_ONLY, "RAY_TMPDIR": folder}.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # Even with the dashboard and usage reporting off, this process would ask the metadata
        # services of the public clouds which of them it runs on.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        node = {
            "node_ip_address": "127.0.0.1",
            "num_cpus": 2,
            "num_gpus": 0,
            "resources": {"model": 1, "TPU": 0},
            "object_store_memory": 100 * 2**20,
            "include_log_monitor": False,
        }
        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, **node)
            cluster.add_node(**node)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
