"""Routers and the real registry in this process, with stand-ins for the encoder and the engine."""

import asyncio
import os
import zlib
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import AsyncMock, Mock, patch

import httpx
import numpy as np

from bicameral.api.app import create_app
from bicameral.api.graph import ReplicaCounts, ReplicaStatus, Service
from bicameral.client import AsyncClient
from bicameral.config.server import parse_config
from bicameral.decision.system2 import Reasoner
from bicameral.errors import Unavailable
from bicameral.model.identity import Identity
from bicameral.tasks.cache import TaskCache
from bicameral.tasks.embeddings import Embeddings
from bicameral.tasks.log import LogWriter
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.scorer import TaskScorer
from tests.support.pure import RecordingReader, spec_of

WIDTH = 48
TOPICS = {
    "billing": "invoice refund charge card payment price",
    "delivery": "parcel courier late address tracking box",
    "login": "password locked account email code reset",
    "other": "weather football recipe music garden film",
}


def rows_about(*labels, each=8, seed=0):
    """Each text has three words of its topic, and one that no other text has."""
    draw = np.random.default_rng(seed)
    return [
        (" ".join([*draw.permutation(TOPICS[label].split())[:3], draw.bytes(8).hex()]), label)
        for _ in range(each)
        for label in labels
    ]


def word_vector(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH)


class WordEncoder:
    """The sum of a random vector for each word. Its calls wait while `open` is cleared."""

    def __init__(self):
        self.identity, self.calls, self.open = Identity("first"), [], asyncio.Event()
        self.open.set()

    async def encode(self, texts, background=False):
        if texts:
            self.calls.append(list(texts))
            await self.open.wait()
        sums = np.array([sum(map(word_vector, text.split())) for text in texts]).reshape(-1, WIDTH)
        vectors = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype("f4")
        # As the real one does for unknown tokens.
        vectors[[not any(letter.isalnum() for letter in text) for text in texts]] = 0
        return Embeddings(vectors, [len(text.split()) for text in texts], self.identity)


class Router:
    def __init__(self, graph):
        self._graph, self.metrics, self.paused = graph, Mock(), asyncio.Lock()
        self.registry = _Handle(graph, self)
        self.tasks = TaskCache(graph.config, self.registry)
        self.tasks.start()
        self.log = LogWriter(partial(self.registry, Registry.log))
        if graph.config.models:
            self._scorer = TaskScorer(graph.config.models[0], graph.spec)
        transport = httpx.ASGITransport(create_app(graph.config, self))
        self.http = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        self.client = AsyncClient("http://localhost")
        self.client._http._http = self.http
        self.client._http.sleep = lambda _: asyncio.sleep(0.005)

    async def encode(self, name, texts):
        return await (await self._graph.encoder(name)).encode(texts)

    async def info(self, model):
        self._graph.model_calls += 1
        return self._scorer.info

    async def system1(self, model, question, *task):
        return await self._scorer.decide(self._graph.reader, question, *task)

    async def system2(self, model, question, thinking):
        reasoner = Reasoner(self._graph.config.models[0], self._graph.spec)
        return await reasoner.think(self._graph.reader, question, thinking)

    async def replica_status(self, model=None):
        def one(name, model=None):
            return ReplicaCounts(name, model, 1, 0, 0, False)

        services = {service: one(service.value) for service in Service}
        engines = {model.name: one("Engine", model.name) for model in self._graph.config.models}
        return ReplicaStatus(one("Router"), (), engines, None, {}, services)


class _Handle:
    """Reaches whichever registry is running now."""

    def __init__(self, graph, router):
        self._graph, self._router = graph, router

    async def __call__(self, method, *args):
        if self._graph.registry is None:
            raise Unavailable("TaskRegistry has no replica running")
        self._graph.registry_calls.append(method.__name__)
        work = asyncio.create_task(method(self._graph.registry, *args))
        self._graph.in_flight.add(work)
        await asyncio.wait([work])
        if work.cancelled():
            raise Unavailable("a replica stopped")
        return work.result()

    async def watch(self, *args):
        catalog = await self(Registry.watch, *args)
        async with self._router.paused:
            return catalog

    async def fetch(self, digests):
        return await self(Registry.fetch, digests)


class TaskGraph:
    def __init__(self, args):
        self.config, self.spec, self.words = parse_config(args), spec_of(), WordEncoder()
        self.registry, self.routers, self.in_flight = None, [], set()
        self.registry_calls, self.model_calls, self.reader = [], 0, RecordingReader()
        self.other_encoders = {}
        self.features = AsyncMock(side_effect=lambda prompt, _: word_vector(str(prompt)).tolist())

    async def encoder(self, name):
        return self.other_encoders.get(name, self.words)

    async def language_model(self, name):
        reader = self.reader
        return self.spec, Mock(features=self.features, read=reader.read, generate=reader.generate)

    async def start_registry(self):
        registry = Registry(self.config, self, AsyncMock(side_effect=lambda: len(self.routers)))
        await registry.start()
        self.registry = registry

    async def kill_registry(self):
        registry, self.registry = self.registry, None
        for call in self.in_flight:
            call.cancel()
        await registry.stop()

    def add_router(self):
        self.routers.append(router := Router(self))
        return router

    @property
    def client(self):
        return self.routers[0].client

    @property
    def http(self):
        return self.routers[0].http

    async def fitted(self, name, *labels, each=8, **settings):
        await self.client.put_task(name, **{"question": "Which team?", **settings})
        await self.client.add_rows(name, rows_about(*labels, each=each))
        return await self.client.fit(name, features="encoder", promote=True)

    async def refusal(self, method, path, status, **request):
        reply = await self.http.request(method, path, **request)
        assert reply.status_code == status, reply.text
        return reply.json()["error"]["message"]


@asynccontextmanager
async def task_graph(folder, env=None, model=None, **settings):
    args = {"models": [{"source": "m", **(model or {})}], "encoder": {"source": "words"}}
    with (
        patch.dict(os.environ, env or {}),
        patch("bicameral.tasks.registry.registry.REFRESH_SECONDS", 0.05),
        patch("bicameral.tasks.cache._RETRY_SECONDS", 0.01),
        patch("bicameral.tasks.registry.jobs.RETRY_SECONDS", 0.01),
        patch("bicameral.tasks.log.FLUSH_SECONDS", 0.05),
    ):
        graph = TaskGraph({**args, "state_dir": folder / "state", **settings})
        await graph.start_registry()
        graph.add_router()
        try:
            yield graph
        finally:
            for router in graph.routers:
                router.tasks.stop()
                await router.log.close()
            if graph.registry:
                await graph.kill_registry()


async def eventually(check):
    """The limit only ends a test that would hang."""
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.01)
