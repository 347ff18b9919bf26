"""The graph's own classes over real engines, wired together in this process, with no Ray."""

import asyncio
import os
import socket
import threading
import uuid
from contextlib import AsyncExitStack, contextmanager
from unittest.mock import AsyncMock, Mock, patch

import uvicorn
from starlette.datastructures import MutableHeaders

from bicameral.api.app import create_app
from bicameral.api.check_config import checked_config
from bicameral.api.graph import ReplicaCounts, ReplicaStatus, Service
from bicameral.decision.system2 import Reasoner
from bicameral.errors import BadRequest
from bicameral.tasks.cache import TaskCache
from bicameral.tasks.log import LogWriter
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.scorer import TaskScorer
from tests.support.forkserver import forked
from tests.support.server import Server, until

DASHBOARD = "http://127.0.0.1:8265"


class LocalGraph:
    def __init__(self, config):
        self.config, self.engines, self.metrics = config, {}, Mock()
        self._scorers, self._reasoners, self._encoders = {}, {}, None
        self.metrics.scrape = AsyncMock(return_value=b"")
        self._registry = Registry(config, self, AsyncMock(return_value=1))
        self.tasks = TaskCache(config, self._registry)
        self.log = LogWriter(self._registry.log)

    async def start(self, cleanup):
        from bicameral.backend.engine import VllmEngine

        for model in self.config.models:
            with forked(model):
                self.engines[model.name] = engine = VllmEngine(model, self.config.media)
                await engine.start()
            cleanup.push_async_callback(engine.stop)
        if self.config.encoder:
            from bicameral.encoder.encoders import Encoders

            self._encoders = Encoders(self.config)
            self._encoders.load(self.config.encoder.name)
        await self._registry.start()
        self.tasks.start()
        cleanup.push_async_callback(self._registry.stop)
        cleanup.callback(self.tasks.stop)
        cleanup.push_async_callback(self.log.close)

    async def registry(self, method, *args):
        return await method(self._registry, *args)

    async def encoder(self, name):
        return self._encoders.load(name)

    async def encode(self, name, texts):
        return await self._encoders.load(name).encode(texts)

    async def language_model(self, name):
        return self.engines[name].spec, self.engines[name].reader

    def _scorer(self, model):
        if (engine := self.engines[model]).spec is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "model")
        if model not in self._scorers:
            self._scorers[model] = TaskScorer(engine._model, engine.spec)
        return self._scorers[model]

    async def info(self, model):
        return self._scorer(model).info

    async def system1(self, model, question, *task):
        return await self._scorer(model).decide(self.engines[model].reader, question, *task)

    async def system2(self, model, question, thinking):
        engine = self.engines[model]
        if model not in self._reasoners:
            self._reasoners[model] = Reasoner(engine._model, engine.spec)
        return await self._reasoners[model].think(engine.reader, question, thinking)

    def relay(self, model, request):
        return self.engines[model].serve_http(request)

    async def replica_status(self, model=None):
        engines = {name: ReplicaCounts("Engine", name, 1, 0, 0, False) for name in self.engines}
        names = ("Router", "System1", "System2")
        router, *systems = (ReplicaCounts(name, None, 1, 0, 0, False) for name in names)
        running = Service if self._encoders else [Service.REGISTRY]
        services = {one: ReplicaCounts(one.value, None, 1, 0, 0, False) for one in running}
        return ReplicaStatus(router, tuple(systems), engines, DASHBOARD, {}, services)


def with_request_ids(app):
    """Gives each request an id and echoes it, as Serve's proxy does."""

    async def wrapped(scope, receive, send):
        async def echo(message):
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["x-request-id"] = request_id
            await send(message)

        request_id = MutableHeaders(scope=scope).setdefault("x-request-id", uuid.uuid4().hex)
        await app(scope, receive, echo)

    return wrapped


class LocalServer(Server):
    def __init__(self, url, graph, loop):
        super().__init__(url, None, None)
        self.graph, self.engines, self._loop = graph, graph.engines, loop

    def run(self, coroutine):
        """Runs it on the loop that the engines belong to."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def in_worker(self, model, method, *args):
        """Calls a method of support/worker_extension.py, and gives the first rank's result."""
        return self.run(self.engines[model].llm.collective_rpc(method, args=args))[0]


@contextmanager
def local_server(args, env=None):
    """Serves on a loopback port from a thread, so that SDKs and commands can call it."""
    with patch.dict(os.environ, env or {}):
        # Never the tasks of a server that was run in this checkout.
        graph = LocalGraph(checked_config({"state_dir": "/nonexistent", **args}))
        app = with_request_ids(create_app(graph.config, graph))
    loop, cleanup = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listener = socket.create_server(("127.0.0.1", 0))
    # Or a reply's second write waits 40 ms for the first one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    timeouts = {"timeout_keep_alive": 600, "timeout_graceful_shutdown": 1}
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", **timeouts))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # vLLM reads the engines' variables at each request, so they stay set until the end.
    with patch.dict(os.environ), LocalServer(url, graph, loop) as server:
        try:
            server.run(graph.start(cleanup))
            serving = asyncio.run_coroutine_threadsafe(http.serve([listener]), loop)
            until(lambda: http.started, "the HTTP server", step=0.01)
            yield server
            http.should_exit = True
            serving.result()
        finally:
            server.run(cleanup.aclose())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


@contextmanager
def scripted(server, model, text):
    """Makes the real engine begin each reply with this text, token by token."""
    from dataclasses import replace

    from bicameral.backend.serving.worker_args import ReplyArgs

    worker_args = server.engines[model].reader._worker_args
    attach, script = worker_args.attach, worker_args.vocabulary.encode(text)

    def with_script(prompt, params, controls, reply_args=None):
        reply_args = (
            reply_args
            if params.logprob_token_ids
            else replace(reply_args or ReplyArgs(), forced=script)
        )
        return attach(prompt, params, controls, reply_args)

    with patch.object(worker_args, "attach", with_script):
        yield
