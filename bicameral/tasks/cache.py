"""A Router's copy of the catalog and of the versions in use, so that decisions need no registry."""

import asyncio
import contextvars
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol
from uuid import uuid4

from cachetools import LRUCache

from bicameral.config.server import Config
from bicameral.config.types import MEBIBYTE
from bicameral.decision.types import TaskInfo
from bicameral.errors import BicameralError, Conflict, NotFound, Unavailable
from bicameral.tasks.catalog import Catalog, Entry, model_for, task_info
from bicameral.tasks.version import TaskVersion

MAX_BYTES = 256 * MEBIBYTE
"""For the versions that are not live. The live ones are always held."""
_DOCUMENT_BYTES = 64 << 10
_FETCHED_AT_ONCE = 16
_FIRST_CATALOG_SECONDS = 30
_RETRY_SECONDS = 0.5
logger = logging.getLogger("ray.serve")


class CatalogSource(Protocol):
    async def watch(self, router: str, revision: str) -> Catalog | None:
        """Confirms `revision`, and waits a few seconds for another."""

    async def fetch(self, digests: Sequence[str]) -> list[TaskVersion]:
        """Those that still exist."""


def _size(version: TaskVersion) -> int:
    """The weights are held twice: as a file, and as arrays."""
    return 2 * len(version.weights) + _DOCUMENT_BYTES


class TaskCache:
    def __init__(self, config: Config, source: CatalogSource) -> None:
        self._config, self._source = config, source
        self._catalog = Catalog()
        self._loaded = asyncio.Event()
        self._versions: LRUCache[str, TaskVersion] = LRUCache(MAX_BYTES, _size)
        self._live: dict[str, TaskVersion] = {}
        self._fetching = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None

    def start(self) -> None:
        # In a context of its own, so that its calls belong to no request.
        self._follower = asyncio.create_task(self._follow(), context=contextvars.Context())

    def stop(self) -> None:
        if self._follower:
            self._follower.cancel()

    async def catalog(self) -> Catalog:
        """The latest catalog. Raises Unavailable if none has come yet.

        An empty one would not do: a question that has a task would be answered without it.
        """
        if not self._loaded.is_set():
            try:
                await asyncio.wait_for(self._loaded.wait(), _FIRST_CATALOG_SECONDS)
            except TimeoutError:
                raise Unavailable("the task registry has not answered yet; try again") from None
        return self._catalog

    async def info(self, entry: Entry, number: int | None) -> TaskInfo:
        """The live version, unless `number` names another."""
        if entry.live and number in (None, entry.live.version):
            return entry.live
        if number is None:
            remedy = entry.problem or "fit one with promote: true, or name a task_version"
            raise Conflict(f"{entry.name} has no live version; {remedy}", "task")
        if number not in entry.versions:
            raise NotFound(f"{entry.name} has no version {number} that is ready", "task_version")
        version = await self.version(entry.versions[number])
        model = model_for(self._config, version.task, entry.model)
        return task_info(
            version.task,
            name=entry.name,
            version=number,
            digest=version.digest,
            model=model.name if model else None,
            policy=entry.policy_of(number),
        )

    async def version(self, digest: str) -> TaskVersion:
        if (version := self._held(digest)) is None:
            async with self._fetching:
                found = (
                    [held] if (held := self._held(digest)) else await self._source.fetch([digest])
                )
            if not found:
                raise NotFound("that version has been deleted", "task")
            self._keep(version := found[0])
        return version

    def _held(self, digest: str) -> TaskVersion | None:
        return self._live.get(digest) or self._versions.get(digest)

    def _keep(self, version: TaskVersion) -> None:
        if _size(version) <= self._versions.maxsize:
            self._versions[version.digest] = version

    async def _follow(self) -> None:
        router, failing = uuid4().hex, False
        while True:
            try:
                if catalog := await self._source.watch(router, self._catalog.revision):
                    await self._adopt(catalog)
                failing = False
            except Exception as error:
                if not failing:
                    trace = not isinstance(error, BicameralError)
                    logger.warning("Cannot follow the task registry: %s", error, exc_info=trace)
                failing = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def _adopt(self, catalog: Catalog) -> None:
        """Live versions are fetched first, so that they answer if the registry then goes down."""
        wanted = {entry.live.digest for entry in catalog.entries if entry.live}
        if not self._loaded.is_set():
            self._catalog = replace(catalog, revision="")  # Unconfirmed, so it is sent again.
        try:
            live = {digest: held for digest in wanted if (held := self._held(digest))}
            missing = sorted(wanted - live.keys())
            for start in range(0, len(missing), _FETCHED_AT_ONCE):
                fetched = await self._source.fetch(missing[start : start + _FETCHED_AT_ONCE])
                live |= {version.digest: version for version in fetched}
        finally:
            self._loaded.set()  # With the database down, questions that have no task still work.
        for digest in self._live.keys() - wanted:
            self._keep(self._live[digest])
        self._catalog, self._live = catalog, live
