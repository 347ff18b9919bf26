import os

import pytest
from ray.cluster_utils import Cluster

from bicameral.config.environment import free_port
from tests.support.server import running_graph


@pytest.fixture(scope="module")
def cluster():
    """A head without GPUs, and workers that declare two and one. No device is behind them."""
    nodes = Cluster(True, head_node_args={"include_dashboard": True, "dashboard_port": free_port()})
    try:
        for gpus in (2, 1):
            nodes.add_node(num_gpus=gpus)
        yield nodes
    finally:
        nodes.shutdown()


@pytest.fixture(scope="module")
def on_cluster(cluster, tmp_path_factory):
    joining = {"RAY_ADDRESS": cluster.address, "RAY_AUTH_MODE": os.environ["RAY_AUTH_MODE"]}
    return lambda args: running_graph(tmp_path_factory.mktemp("cluster"), args, joining)
