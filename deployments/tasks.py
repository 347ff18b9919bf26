"""TaskRegistry: the one replica that owns tasks, their rows and versions, and their fits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from bicameral.config.server import Config
from bicameral.decision.reader import FeatureReader
from bicameral.model.spec import ModelSpec
from bicameral.tasks.embeddings import TextEncoder
from bicameral.tasks.registry.registry import Registry
from deployments.decide import RemoteReader
from deployments.serve.handles import RemoteEncoder
from deployments.serve.replica_status import running_replicas
from deployments.serve.retries import call, returns_errors
from deployments.serve.rollout import await_callees

_COUNT_SECONDS = 2


class RemoteModels:
    def __init__(
        self, engines: dict[str, DeploymentHandle], encoder: DeploymentHandle | None
    ) -> None:
        self._engines, self._encoder = engines, encoder

    async def encoder(self, source: str) -> TextEncoder:
        assert self._encoder is not None
        return RemoteEncoder(self._encoder, source)

    async def language_model(self, name: str) -> tuple[ModelSpec, FeatureReader]:
        spec = await call(self._engines[name].describe, ModelSpec, name)
        return spec, RemoteReader.of(self._engines[name], spec)


class TaskRegistry:
    async def __init__(  # type: ignore[misc]
        self, config: Config, engines: dict[str, DeploymentHandle], encoder: DeploymentHandle | None
    ) -> None:
        await await_callees([*engines.values(), encoder])
        self._app_name = serve.get_replica_context().app_name
        self._registry = Registry(config, RemoteModels(engines, encoder), self._running_routers)
        await self._registry.start()

    @returns_errors
    async def call(
        self,
        method: Callable[..., Awaitable[object]],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> object:
        """`method` is one of Registry's."""
        return await method(self._registry, *args, **kwargs)

    async def __del__(self) -> None:
        if hasattr(self, "_registry"):
            await self._registry.stop()

    async def _running_routers(self) -> int:
        """Zero if Serve's controller is away. The Routers that have called lately still count."""
        try:
            async with asyncio.timeout(_COUNT_SECONDS):
                return await asyncio.to_thread(running_replicas, self._app_name, "Router")
        except Exception:  # noqa: BLE001
            return 0
