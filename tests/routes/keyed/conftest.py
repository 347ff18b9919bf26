"""A graph that needs an API key, with a tiny decision model and three of other kinds."""

import pytest

from tests.support.local_graph import local_server
from tests.support.models import EMBEDDER, KEYS, RANKER, WHISPER


@pytest.fixture(scope="package")
def server(tiny_models):
    tiny = tiny_models.untrained("llama")
    sources = {"tiny": str(tiny), "embedder": EMBEDDER, "ranker": RANKER, "whisper": WHISPER}
    small = {"kv_cache_memory_bytes": 1 << 28}
    models = [
        {"name": name, "source": source, "engine": small, "cpu_threads": 1}
        for name, source in sources.items()
    ]
    args = {"models": models, "require_api_key": True, "max_body_bytes": 1 << 20}
    args["cors_origins"] = ["https://app.example"]
    keys = {"BICAMERAL_API_KEYS": ", ".join(KEYS)}
    with local_server(args, keys) as graph:
        graph.headers["authorization"] = f"Bearer {KEYS[0]}"
        yield graph
