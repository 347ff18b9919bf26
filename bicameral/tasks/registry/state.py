"""The registry's shared state: the database, the folders, and the catalog that they add up to."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from weakref import WeakSet

import sqlalchemy as sa

from bicameral.config.server import Config
from bicameral.decision.types import Policy
from bicameral.errors import Conflict, NotFound
from bicameral.schemas.promise import Certificate, in_force
from bicameral.tasks.catalog import Entry, default_model, model_for, task_info
from bicameral.tasks.fitting.resources import Models, Progress, Resources
from bicameral.tasks.registry.folders import Folders, FolderTask
from bicameral.tasks.registry.publisher import Publisher
from bicameral.tasks.store import promise_queries, queries
from bicameral.tasks.store.database import Database
from bicameral.tasks.store.features import StoredFeatures
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.task import Task
from bicameral.tasks.text import text_key
from bicameral.tasks.version import TaskVersion

_LATE_SECONDS = 3600


class State:
    def __init__(
        self, config: Config, database: Database, publisher: Publisher, models: Models
    ) -> None:
        self.models = models
        self.config, self.database, self.publisher = config, database, publisher
        self.run = database.run
        self.folders = Folders(config)
        self.lock = asyncio.Lock()
        """Held by whatever reads the database and then writes what follows from it."""
        self._stored: tuple[Entry, ...] = ()
        self._documents: dict[str, Task] = {}
        self._attempts: dict[promise_queries.Attempt, Certificate] = {}
        self._certificates: dict[tuple[int, int], list[Certificate]] = {}
        self._caches = WeakSet[StoredFeatures]()
        self._erasures: list[tuple[float, Callable[[Json], bool]]] = []

    def note_removed(self, task: StoredTask, texts: Sequence[str]) -> None:
        """Tells the work in progress, which may have read these texts already."""
        for cache in (one for one in self._caches if one.task_id == task.id):
            cache.removed |= {text_key(text): text for text in texts}

    def keep_out_of_log(self, matches: Callable[[Json], bool]) -> None:
        """For decisions that were made by now, and that a Router has not sent yet."""
        self._erasures.append((time.time(), matches))

    def without_erased(self, entries: list[Json]) -> list[Json]:
        self._erasures = [one for one in self._erasures if one[0] > time.time() - _LATE_SECONDS]
        for moment, matches in self._erasures:
            entries = [one for one in entries if one["created"] > moment or not matches(one)]
        return entries

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """For a change that decisions can see. It ends once every Router has the change."""
        async with self.lock:
            yield
            await self.reload()
        await self.publisher.confirm()

    async def reload(self) -> None:
        if self.database.exists:
            self._stored = await self.run(self._entries)
        self.publish()

    def publish(self) -> None:
        """Hands the catalog to the Routers. A stored task hides a folder of the same name."""
        taken = {entry.name for entry in self._stored}
        folders = (task.entry for task in self.folders.tasks.values())
        self.publisher.publish((*self._stored, *(one for one in folders if one.name not in taken)))

    def folder(self, name: str) -> FolderTask | None:
        entries = (one for one in self.publisher.catalog.entries if one.name == name)
        entry = next(entries, None)
        return (
            self.folders.tasks.get((entry.model, name))
            if entry and entry.source == "folder"
            else None
        )

    async def find(self, name: str) -> StoredTask | None:
        if self.folder(name):
            remedy = "`bicameral tasks push` copies it to the registry under another name"
            raise Conflict(f"{name} is a folder, which is read-only; {remedy}", "task")
        found = await self.run(queries.all_tasks, name) if self.database.exists else []
        return found[0] if found else None

    async def task(self, name: str, task_id: int | None = None) -> StoredTask:
        """`task_id` is the id that the name had when a long piece of work began."""
        if (task := await self.find(name)) is None:
            raise NotFound(f"there is no task {name[:100]!r}", "task")
        if task_id not in (None, task.id):
            raise Conflict(f"{name} was deleted meanwhile, and another task has its name", "task")
        return task

    def certificates(self, task: StoredTask, number: int) -> list[Certificate]:
        """All of a version's, the oldest first, as of the last reload."""
        return self._certificates.get((task.id, number), [])

    def stale_before(self, task: StoredTask, but: Collection[Certificate] = ()) -> float:
        """The time before which test rows and audits are unlike today's traffic."""
        own = (some for (owner, _), some in self._certificates.items() if owner == task.id)
        spans = (one.refuted_by for some in own for one in some if one not in but)
        return max((span[0] for span in spans if span), default=0)

    def standing(self, task: StoredTask, number: int | None) -> Certificate | None:
        """The version's certificate that is in force under the task's budget."""
        budget = task.renames_since(number or 0).budget_then(task.settings.budget)
        return in_force(self.certificates(task, number or 0), budget)

    def resources(self, task: StoredTask, progress: Progress) -> Resources:
        """What a job of the task fits and predicts with."""
        model = default_model(self.config, task.settings.model)
        cache, encoder = StoredFeatures(self.database, task.id), task.settings.encoder
        self._caches.add(cache)
        return Resources(
            self.config, model, self.models, cache, progress, bounded=True, encoder_name=encoder
        )

    async def versions(self, digests: Sequence[str]) -> list[TaskVersion]:
        folders = (task.version for task in self.folders.tasks.values() if task.version)
        found = {version.digest: version for version in folders if version.digest in digests}
        stored = [digest for digest in digests if digest not in found]
        loaded = (
            await self.run(queries.load_versions, stored) if stored and self.database.exists else []
        )
        return [*found.values(), *loaded]

    async def ready_version(self, name: str, number: int) -> TaskVersion:
        entries = self.publisher.catalog.entries
        if not any(one.name == name and number in one.versions for one in entries):
            await self.reload()  # Another server may have stored it a moment ago.
        digest = self.publisher.catalog.find(name).versions.get(number)
        if not (found := await self.versions([digest]) if digest else []):
            raise NotFound(f"{name} has no version {number} that is ready", "version")
        return found[0]

    def _entries(self, db: sa.Connection) -> tuple[Entry, ...]:
        tasks, summaries = queries.all_tasks(db), queries.stored_versions(db)
        ready = {
            task.id: {one.number: one.digest for one in summaries[task.id] if one.digest}
            for task in tasks
        }
        live = {ready[task.id][task.live] for task in tasks if task.live}
        known = self._documents | queries.load_documents(db, list(live - self._documents.keys()))
        self._documents = {digest: known[digest] for digest in live}
        self._load_certificates(db)
        return tuple(self._entry(task, ready[task.id]) for task in tasks)

    def _load_certificates(self, db: sa.Connection) -> None:
        self._attempts = {
            key: self._attempts.get(key) or promise_queries.load_certificate(db, key)
            for key in promise_queries.attempts(db)
        }
        by_version = defaultdict(list)
        for (task, number, _, _), certificate in self._attempts.items():
            by_version[task, number].append(certificate)
        self._certificates = dict(by_version)

    def _entry(self, task: StoredTask, versions: dict[int, str]) -> Entry:
        document = self._documents[versions[task.live]] if task.live else None
        owner = model_for(self.config, document, task.settings.model)
        model = owner.name if owner else None
        policies = {number: self._policy(task, number) for number in versions}
        live = None
        if document and task.live:
            digest, policy = versions[task.live], policies[task.live]
            live = task_info(
                document,
                name=task.name,
                version=task.live,
                digest=digest,
                model=model,
                policy=policy,
            )
        return Entry(
            task.name,
            "registry",
            model,
            live,
            versions,
            policies=policies,
            is_multilabel=task.settings.is_multilabel,
            columns=task.settings.columns,
        )

    def _policy(self, task: StoredTask, number: int) -> Policy:
        settings, standing = task.settings, self.standing(task, number)
        return Policy(
            task_id=task.id,
            budget=task.renames_since(number).budget_then(settings.budget),
            # Without the figures, which no Router reads.
            certificate=standing and standing.model_copy(update={"labels": [], "stages": []}),
            withdrawn=any(one.status == "withdrawn" for one in self.certificates(task, number)),
            audit_rate=settings.audit_rate if settings.log else None,
            abstain_label=settings.abstain_label,
        )
