"""A graph that needs an API key, with a tiny decision model and three of other kinds."""

import pytest

from tests.support.models import EMBEDDER, KEYS, RANKER, WHISPER
from tests.support.server import running_graph


@pytest.fixture(scope="package")
def server(tiny_models, tmp_path_factory):
    tiny = tiny_models.untrained("llama")
    sources = {"tiny": str(tiny), "embedder": EMBEDDER, "ranker": RANKER, "whisper": WHISPER}
    small = {"kv_cache_memory_bytes": 1 << 28}
    models = [{"name": name, "source": source, "engine": small} for name, source in sources.items()]
    args = {"models": models, "require_api_key": True, "max_body_bytes": 1 << 20}
    args["cors_origins"] = ["https://app.example"]
    keys = {"BICAMERAL_API_KEYS": ", ".join(KEYS)}
    with running_graph(tmp_path_factory.mktemp("keyed"), args, keys) as graph:
        graph.headers["authorization"] = f"Bearer {KEYS[0]}"
        yield graph
