"""Router: owns HTTP, and calls the rest of the graph."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from fastapi import FastAPI
from ray.serve.handle import DeploymentHandle

from bicameral.api.app import create_app
from bicameral.api.graph import ReplicaStatus, Service
from bicameral.chat.http import HttpRequest, Reply
from bicameral.config.server import Config
from bicameral.decision.types import ModelInfo, Question, System1Result, System2Result, Thinking
from bicameral.encoder.copies import CopiedEncoder
from bicameral.encoder.gathering import Gatherer
from bicameral.errors import ModelChanged, Unavailable
from bicameral.tasks.cache import TaskCache
from bicameral.tasks.embeddings import Embeddings
from bicameral.tasks.log import LogWriter
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.task import Task
from deployments.serve.handles import RemoteEncoder, RemoteRegistry
from deployments.serve.metrics import RayMetrics
from deployments.serve.replica_status import ReplicaWatcher
from deployments.serve.retries import call, stream
from deployments.serve.rollout import await_callees

T = TypeVar("T")


class Router:
    async def __init__(  # type: ignore[misc]
        self,
        config: Config,
        system1: DeploymentHandle | None,
        system2: DeploymentHandle | None,
        engines: dict[str, DeploymentHandle],
        registry: DeploymentHandle,
        encoder: DeploymentHandle | None,
    ) -> None:
        await await_callees([system1, system2, *engines.values(), registry, encoder])
        self._config = config
        if system1 and system2:  # Without them there is no model to name in a call.
            self._info, self._decide, self._think = system1.info, system1.decide, system2.think
        self._http = {name: engine.http.options(stream=True) for name, engine in engines.items()}
        self._replicas = ReplicaWatcher(config, engines)
        self._infos: dict[str, ModelInfo] = {}
        self.metrics = RayMetrics()
        self._encoders: dict[str, CopiedEncoder | Gatherer] = {}
        if encoder and config.encoder:
            # Whoever gives the Encoder more replicas wants them to do the work.
            scaling = config.encoder.autoscaling
            is_single = scaling.min_replicas == 1 and scaling.max_replicas in ("auto", 1)
            for source in (one.source for one in config.all_encoders):
                remote = RemoteEncoder(encoder, source)
                gatherer = Gatherer(partial(self._encode, remote))
                own = CopiedEncoder(gatherer.encode, remote.copy) if is_single else gatherer
                self._encoders[source] = own
        self.registry = RemoteRegistry(registry, self._replicas)
        self.tasks = TaskCache(config, self.registry)
        self.tasks.start()
        self.log = LogWriter(lambda batch: self.registry(Registry.log, batch))
        # Until it has the catalog it cannot decide, and the other Routers should get the traffic.
        with suppress(Unavailable):
            await self.tasks.catalog()

    async def __del__(self) -> None:
        if hasattr(self, "log"):
            await self.log.close()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._config, self)

    async def info(self, model: str) -> ModelInfo:
        if model not in self._infos:
            self._infos[model] = await self._call(self._info, ModelInfo, model)
        return self._infos[model]

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result:
        return await self._call(self._decide, System1Result, model, question, task, weights)

    async def system2(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        return await self._call(self._think, System2Result, model, question, thinking)

    async def encode(self, encoder: str, texts: Sequence[str]) -> Embeddings:
        return await self._encoders[encoder].encode(texts)

    async def _encode(self, remote: RemoteEncoder, texts: Sequence[str]) -> Embeddings:
        async with self._replicas.serving(Service.ENCODER):
            return await remote.encode(texts)

    async def relay(self, model: str, request: HttpRequest) -> Reply:
        reply = stream(self._http[model], request, affinity=request.affinity)
        async with aclosing(reply):
            async with self._replicas.serving(model):
                start = await anext(reply)
            yield start
            async for part in reply:
                yield part

    async def replica_status(self, model: str | Service | None = None) -> ReplicaStatus:
        return await self._replicas.current(model)

    async def _call(self, method: DeploymentHandle, kind: type[T], model: str, *args: Any) -> T:
        try:
            async with self._replicas.serving(model):
                return await call(method, kind, model, *args)
        except ModelChanged:
            self._infos.pop(model, None)
            raise
