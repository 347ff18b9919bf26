"""A server that the benchmark starts, calls and ends."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import yaml

from bicameral.config.environment import NODE_VARIABLES, free_port

_BICAMERAL = str(Path(sys.executable).with_name("bicameral"))
_START_SECONDS = 1800
_STOP_SECONDS = 90


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process
    start_seconds: float
    session: aiohttp.ClientSession

    async def post(self, path: str, body: Mapping[str, Any]) -> Any:
        async with self._posting(path, body) as reply:
            return await reply.json()

    async def events(self, path: str, body: Mapping[str, Any]) -> AsyncIterator[Any]:
        async with self._posting(path, {**body, "stream": True}) as reply:
            async for line in reply.content:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))

    def gigabytes(self) -> float:
        """Proportional set size, so that a page which processes share counts once."""
        total = 0
        for member in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
        return total / 1e9

    @asynccontextmanager
    async def _posting(
        self, path: str, body: Mapping[str, Any]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self.session.post(self.url + path, json=body) as reply:
            if reply.status != 200:
                raise RuntimeError(f"{path} answered {reply.status}: {await reply.text()}")
            yield reply


@asynccontextmanager
async def running(
    command: list[str],
    port: int,
    log: Path,
    environment: Mapping[str, str],
    ready: str,
    folder: Path | None = None,
) -> AsyncIterator[Server]:
    """`ready` is what the server prints once it serves."""
    began = time.perf_counter()
    with log.open("w") as output:
        process = psutil.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=environment, cwd=folder
        )
    try:
        while ready not in log.read_text(errors="replace"):
            if process.poll() is not None or time.perf_counter() > began + _START_SECONDS:
                raise RuntimeError(f"the server did not start; see {log}")
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - began
        # Plain vLLM closes an idle connection after five seconds.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(_START_SECONDS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield Server(f"http://127.0.0.1:{port}", process, seconds, session)
    finally:
        if process.poll() is None:
            family = [process, *process.children(recursive=True)]
            process.terminate()
            for left in psutil.wait_procs(family, _STOP_SECONDS)[1]:
                with suppress(psutil.NoSuchProcess):
                    left.kill()


def graph(
    args: Mapping[str, Any], folder: Path, tree: Path | None = None
) -> AbstractAsyncContextManager[Server]:
    """Bicameral, with its config, log and tasks in `folder`. `tree` has another commit's code."""
    port, config = free_port(), folder / "serve_config.yaml"
    args = {"state_dir": str(folder / "state"), **args}
    application = {"name": "bicameral", "import_path": "deployments.app:build", "args": args}
    document = {"http_options": {"host": "127.0.0.1"}, "applications": [application]}
    config.write_text(yaml.safe_dump(document))
    command = [_BICAMERAL, "serve", str(config), f"--port={port}"]
    environment = os.environ | {"RAY_ADDRESS": "local"}
    if tree:  # It sets its own variables, and some of ours name code that it lacks.
        kept = {key: value for key, value in environment.items() if key not in NODE_VARIABLES}
        environment = kept | {"PYTHONPATH": str(tree)}
    return running(command, port, folder / "graph.log", environment, "is ready on", folder=tree)
