"""The Encoder and the TaskRegistry, as their callers see them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ray.serve.handle import DeploymentHandle

from bicameral.api.graph import Service
from bicameral.errors import Unavailable
from bicameral.tasks.embeddings import Embeddings
from deployments.serve.replica_status import ReplicaWatcher
from deployments.serve.retries import call

if TYPE_CHECKING:
    from bicameral.tasks.registry.registry import Registry

_WATCH_SECONDS = 20
_CALL_SECONDS = 120


@dataclass(frozen=True)
class RemoteEncoder:
    method: DeploymentHandle

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        return await call(self.method, Embeddings, texts, background)


class _RemoteRegistry:
    def __init__(self, handle: DeploymentHandle, replicas: ReplicaWatcher) -> None:
        self._method, self._replicas = handle.call, replicas

    async def watch(self, *args: Any) -> Any:
        """Unlike the others, it waits for a replica that is starting."""
        return await self._within(_WATCH_SECONDS, "watch", args)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    async def _call(self, name: str, *args: Any) -> Any:
        async with self._replicas.serving(Service.REGISTRY):
            # Certifying a model's task reads every row, which can take many minutes.
            certifies = name in ("certify", "add_files", "add_test_rows")
            return await self._within(None if certifies else _CALL_SECONDS, name, args)

    async def _within(self, seconds: float | None, name: str, args: tuple[Any, ...]) -> Any:
        try:
            async with asyncio.timeout(seconds):
                return await call(self._method, object, name, *args, attempts=1)
        except TimeoutError:
            raise Unavailable("the task registry or its database does not answer") from None


def remote_registry(handle: DeploymentHandle, replicas: ReplicaWatcher) -> "Registry":
    """It has the Registry's methods, with positional arguments."""
    return cast("Registry", _RemoteRegistry(handle, replicas))
