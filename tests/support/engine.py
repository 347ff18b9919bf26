"""Our engine on real vLLM, in this process and without Ray."""

import json
import os
from contextlib import asynccontextmanager
from unittest.mock import patch

from bicameral.api.check_config import checked_config
from bicameral.chat.http import HttpRequest
from tests.support.forkserver import forked, inspect_models_in_process
from tests.support.models import TINY_ENGINE


def prepare_engine(source, engine=None, **settings):
    """Runs every check that comes before the weights."""
    from bicameral.backend.engine import VllmEngine

    flags = {**TINY_ENGINE, **(engine or {})}
    model = {"name": "tiny", "source": str(source), "engine": flags, "cpu_threads": 1, **settings}
    config = checked_config({"models": [model]})
    with inspect_models_in_process():
        return VllmEngine(config.models[0], config.media)


@asynccontextmanager
async def running_engine(source, **settings):
    with patch.dict(os.environ):
        engine = prepare_engine(source, **settings)
        with forked(engine._model):
            await engine.start()
        try:
            yield engine
        finally:
            await engine.stop()


async def post(engine, path, status=200, **body):
    request = HttpRequest(
        "POST", path, {"content-type": "application/json"}, json.dumps(body).encode()
    )
    head, *chunks = [part async for part in engine.serve_http(request)]
    assert head.status == status, chunks
    return json.loads(b"".join(chunks))
