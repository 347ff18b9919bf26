"""The Encoder and the TaskRegistry, as their callers see them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar, cast

from ray.serve.handle import DeploymentHandle

from bicameral.api.graph import Service
from bicameral.encoder.copies import EncoderCopy
from bicameral.errors import Unavailable
from bicameral.tasks.catalog import Catalog
from bicameral.tasks.embeddings import Embeddings
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.version import TaskVersion
from deployments.serve.replica_status import ReplicaWatcher
from deployments.serve.retries import call

P = ParamSpec("P")
T = TypeVar("T")

_WATCH_SECONDS = 20
_CALL_SECONDS = 120
_SLOW_CALLS = (
    Registry.certify,
    Registry.add_files,
    Registry.add_test_rows,
    Registry.clusters,
    Registry.erase,
)
"""With a language model, or many texts, these can take many minutes."""


class RemoteEncoder:
    def __init__(self, handle: DeploymentHandle, source: str) -> None:
        self._encode, self._copy, self._source = handle.encode, handle.copy, source

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        return await call(self._encode, Embeddings, self._source, texts, background)

    async def copy(self) -> EncoderCopy | None:
        return cast(EncoderCopy | None, await call(self._copy, object, self._source))


class RemoteRegistry:
    def __init__(self, handle: DeploymentHandle, replicas: ReplicaWatcher) -> None:
        self._call, self._replicas = handle.call, replicas

    async def __call__(
        self,
        method: Callable[Concatenate[Registry, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Calls a method of the Registry. Raises Unavailable at once if that has no replica."""
        seconds = None if method in _SLOW_CALLS else _CALL_SECONDS
        async with self._replicas.serving(Service.REGISTRY):
            return cast(T, await self._within(seconds, method, args, kwargs))

    async def watch(self, router: str, revision: str) -> Catalog | None:
        """Unlike the others, it waits for a replica that is starting."""
        found = await self._within(_WATCH_SECONDS, Registry.watch, (router, revision), {})
        return cast(Catalog | None, found)

    async def fetch(self, digests: Sequence[str]) -> list[TaskVersion]:
        return await self(Registry.fetch, digests)

    async def _within(self, seconds: float | None, *request: object) -> object:
        try:
            async with asyncio.timeout(seconds):
                return await call(self._call, object, *request, attempts=1)
        except TimeoutError:
            raise Unavailable("the task registry or its database does not answer") from None
