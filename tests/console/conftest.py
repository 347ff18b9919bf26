"""The console over the real Router and registry, with stand-ins for the models."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn

from bicameral.api.app import create_app
from tests.support.browser import DESKTOP, opened
from tests.support.task_graph import task_graph


@asynccontextmanager
async def serving(folder, env=None, **settings):
    async with task_graph(folder, env, **settings) as graph:
        listener = socket.create_server(("127.0.0.1", 0))
        app = create_app(graph.config, graph.routers[0])
        http = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        running = asyncio.create_task(http.serve([listener]))
        graph.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield graph
        finally:
            http.should_exit = http.force_exit = True
            await running


@pytest.fixture
async def graph(tmp_path):
    async with serving(tmp_path) as graph:
        yield graph


@pytest.fixture
async def page(graph):
    async with opened(graph.url, viewport=DESKTOP) as page:
        await page.locator("[name=task] option").wait_for(state="attached")
        yield page
