"""Runs a command against a graph in this process."""

import asyncio
import json
from contextlib import nullcontext
from unittest.mock import patch

from typer.testing import CliRunner

from bicameral.cli.main import app


class OnLoop:
    """Lets a command in a thread call a client whose loop is the test's."""

    def __init__(self, client, blocking):
        self._client, self._blocking, self._loop = client, blocking, asyncio.get_running_loop()

    def __getattr__(self, name):
        def call(*args, **kwargs):
            work = getattr(self._client, name)(*args, **kwargs)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            return future.result() if self._blocking else asyncio.wrap_future(future)

        return call


async def run(graph, *arguments, status=0):
    blocking, awaited = (nullcontext(OnLoop(graph.client, one)) for one in (True, False))
    with (
        patch("bicameral.cli.fit.Client", return_value=blocking),
        patch("bicameral.cli.data.Client", return_value=blocking),
        patch("bicameral.cli.tasks.Client", return_value=blocking),
        patch("bicameral.cli.learning.Client", return_value=blocking),
        patch("bicameral.cli.evaluation.labelled_run.AsyncClient", return_value=awaited),
        patch("bicameral.cli.decide.AsyncClient", return_value=awaited),
    ):
        words = [*map(str, arguments), "--url", "here", "--json"]
        result = await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout), result.stderr
