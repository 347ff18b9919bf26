"""The graph's own classes over real engines, wired together in this process, with no Ray."""

import asyncio
import os
import socket
import threading
from contextlib import AsyncExitStack, contextmanager
from unittest.mock import Mock, patch

import uvicorn

from bicameral.api.app import create_app
from bicameral.api.graph import ReplicaCounts, ReplicaStatus
from bicameral.decision.system1 import Scorer
from bicameral.decision.system2 import Reasoner
from bicameral.errors import BadRequest
from bicameral.jobs.check_config import checked_config
from tests.support.forkserver import forked
from tests.support.server import Server, until


class LocalGraph:
    def __init__(self, config):
        self.config, self.engines, self.metrics = config, {}, Mock()
        self._logic = {}

    async def start(self, cleanup):
        from bicameral.backend.engine import VllmEngine

        for model in self.config.models:
            with patch.dict(os.environ), forked(model):
                self.engines[model.name] = engine = VllmEngine(model, self.config.media)
                await engine.start()
            cleanup.push_async_callback(engine.stop)

    def _entries(self, kind, model):
        if (spec := self.engines[model].spec) is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "model")
        if (kind, model) not in self._logic:
            self._logic[kind, model] = kind(self.config.find_model(model), spec)
        return self._logic[kind, model]

    async def info(self, model):
        return self._entries(Scorer, model).info

    async def system1(self, model, question):
        return await self._entries(Scorer, model).decide(self.engines[model].reader, question)

    async def system2(self, model, question, thinking):
        reasoner = self._entries(Reasoner, model)
        return await reasoner.think(self.engines[model].reader, question, thinking)

    def relay(self, model, request):
        return self.engines[model].serve_http(request)

    async def replica_status(self, model=None):
        engines = {name: ReplicaCounts("Engine", name, 1, 0, 0, False) for name in self.engines}
        return ReplicaStatus(ReplicaCounts("Router", None, 1, 0, 0, False), (), engines, None)


class LocalServer(Server):
    def __init__(self, url, graph, loop):
        super().__init__(url, None, None)
        self.engines, self._loop = graph.engines, loop

    def run(self, coroutine):
        """Runs it on the loop that the engines belong to."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def in_worker(self, model, method, *args):
        """Calls a method of support/worker_extension.py, and gives the first rank's result."""
        return self.run(self.engines[model].llm.collective_rpc(method, args=args))[0]


@contextmanager
def local_server(args):
    """Serves on a loopback port from a thread, so that SDKs and commands can call it."""
    graph, loop, cleanup = (
        LocalGraph(checked_config(args)),
        asyncio.new_event_loop(),
        AsyncExitStack(),
    )
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listener = socket.create_server(("127.0.0.1", 0))
    app = create_app(graph.config, graph)
    http = uvicorn.Server(
        uvicorn.Config(app, log_config=None, timeout_keep_alive=600, timeout_graceful_shutdown=1)
    )
    with LocalServer(f"http://127.0.0.1:{listener.getsockname()[1]}", graph, loop) as server:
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
            else replace(reply_args or ReplyArgs(), script=script)
        )
        return attach(prompt, params, controls, reply_args)

    with patch.object(worker_args, "attach", with_script):
        yield
