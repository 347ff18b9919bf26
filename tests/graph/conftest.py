"""The one graph that `make test` runs on Ray: the first release's config, and a tiny model."""

import pytest

from bicameral.config.serve_config import application_args, read_config
from tests.support.models import ADMIN_KEY, FIRST_RELEASE, KEYS, TINY_ENGINE
from tests.support.server import running_graph

LOGGED = {"enable_log_requests": True}


@pytest.fixture(scope="package")
def server(tiny_models, tmp_path_factory):
    (args,) = application_args(read_config(FIRST_RELEASE / "serve_config.yaml"))
    args["models"][0]["engine"] |= LOGGED
    qwen = {"name": "qwen", "source": str(tiny_models.qwen), "engine": TINY_ENGINE | LOGGED}
    args["models"].append(qwen | {"cpu_threads": 1})
    variables = {
        "BICAMERAL_API_KEYS": ", ".join(KEYS),
        "BICAMERAL_ADMIN_KEYS": ADMIN_KEY,
        "RAY_metrics_report_interval_ms": "3000",  # Each look at a counter waits for a report.
    }
    folder = tmp_path_factory.mktemp("graph")
    with running_graph(folder, args, variables, cwd=FIRST_RELEASE) as graph:
        graph.headers["authorization"] = f"Bearer {KEYS[0]}"
        yield graph
