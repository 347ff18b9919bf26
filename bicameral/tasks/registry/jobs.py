"""Runs fits and certifications in the background. Each has a record, progress and a lease."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from uuid import uuid4

import sqlalchemy as sa

from bicameral.errors import BicameralError, Conflict, NotFound, Overloaded, Unavailable
from bicameral.schemas.tasks import Job, JobKind
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import job_queries, queries
from bicameral.tasks.store.queries import Json, StoredTask

T = TypeVar("T")

LEASE_SECONDS = 30
MAX_PER_TASK = 8
RETRY_SECONDS = 5
_RETRIES = 3
"""In a row, with no progress between them."""
_CANCELLED = "it was cancelled"
logger = logging.getLogger("ray.serve")


@dataclass
class RunningJob(Generic[T]):
    task: StoredTask
    record: Job
    request: object
    """What was asked for, by which an identical request is recognised."""
    saved: Json | None = None
    """What it takes to start it again. Without that, it fails if its registry or a model stops."""
    future: asyncio.Task[T] = field(init=False)
    stopped: bool = False
    ending: bool = False
    reached: set[tuple[str, int]] = field(default_factory=set)
    """Each stage and hundredth of it that it has ever reported."""

    def report(self, stage: str, done: float) -> None:
        """Notes the progress. Raises once the job is stopped, so that its thread ends too."""
        if self.stopped:
            raise asyncio.CancelledError
        self.reached.add((stage, int(100 * done)))
        progress = {"status": "running", "stage": stage, "progress": min(done, 1)}
        self.record = self.record.model_copy(update=progress)

    def stop(self) -> None:
        self.stopped = True
        self.future.cancel()

    async def result(self) -> T:
        """Waits for it. If the caller leaves, the job goes on."""
        await asyncio.wait([self.future])
        if self.future.cancelled():
            raise Conflict(f"job {self.record.id} was cancelled", "job")
        return self.future.result()


class Jobs:
    def __init__(self, state: State, resume: Callable[[RunningJob[Any]], Awaitable[Any]]) -> None:
        """`resume` does a job's work from what it has `saved`."""
        self._state, self._resume, self._owner = state, resume, uuid4().hex
        self._running: dict[int, RunningJob[Any]] = {}

    def running(self, task: StoredTask, kind: JobKind | None = None) -> list[RunningJob[Any]]:
        """This registry's jobs of the task, the oldest first."""
        own = (job for job in self._running.values() if job.task.id == task.id)
        return [job for job in own if kind in (None, job.record.kind) and not job.stopped]

    def check_room(self, task: StoredTask, kind: JobKind) -> None:
        """Raises Overloaded if the task has its limit of jobs of this kind."""
        if len(self.running(task, kind)) >= MAX_PER_TASK:
            raise Overloaded(f"{task.name} has its limit of {MAX_PER_TASK} {kind} jobs; try again")

    async def start(
        self,
        task: StoredTask,
        kind: JobKind,
        version: int | None,
        work: Callable[[RunningJob[T]], Awaitable[T]],
        request: object = None,
        saved: Json | None = None,
    ) -> RunningJob[T]:
        """Starts `work`. With no `version`, it begins a new one.

        The caller holds the registry's lock.
        """
        self.check_room(task, kind)

        def begin(db: sa.Connection) -> tuple[int, int]:
            number = version or queries.begin_version(db, task.id)
            lease_until = time.time() + LEASE_SECONDS
            job_id = job_queries.begin(db, task.id, kind, number, self._owner, lease_until)
            if saved:
                job_queries.save(db, job_id, saved)
            return job_id, number

        job_id, number = await self._state.run(begin)
        record = Job(
            id=job_id,
            task=task.name,
            kind=kind,
            version=number,
            status="waiting",
            stage="Waiting for other fits",
            created=time.time(),
        )
        return self._launch(RunningJob[T](task, record, request, saved), work)

    def _launch(
        self, job: RunningJob[T], work: Callable[[RunningJob[T]], Awaitable[T]]
    ) -> RunningJob[T]:
        # One task's fits run in order, so that the newest is promoted last.
        after = self.running(job.task, "fit") if job.record.kind == "fit" else []
        self._running[job.record.id] = job
        # In a context of its own, so that its calls belong to no request.
        job.future = asyncio.create_task(self._run(job, work, after), context=contextvars.Context())
        job.future.add_done_callback(lambda _: self._forget(job))
        return job

    def listed(self, db: sa.Connection, task: StoredTask, active_only: bool = False) -> list[Job]:
        """The task's records, with the latest progress of those that run here."""
        records = job_queries.of_task(db, task, active_only)
        latest = {job.record.id: job.record for job in list(self._running.values())}
        return [record if record.ended else latest.get(record.id, record) for record in records]

    async def get(self, task: StoredTask, job_id: int) -> Job:
        for record in await self._state.run(self.listed, task):
            if record.id == job_id:
                return record
        raise NotFound(f"{task.name} has no job {job_id}", "id")

    async def cancel(self, task: StoredTask, job_id: int) -> Job:
        """Another registry's job stops when that next renews its lease."""
        if (status := (await self.get(task, job_id)).status) in ("done", "failed"):
            raise Conflict(f"job {job_id} has already ended as {status}", "id")
        await self._state.run(job_queries.end, job_id, "cancelled", _CANCELLED)
        if job := self._running.get(job_id):
            job.stop()
        return await self.get(task, job_id)

    async def cancel_of_version(self, task: StoredTask, number: int) -> None:
        for job in await self._state.run(job_queries.of_task, task, True):
            if job.version == number:
                await self.cancel(task, job.id)

    async def renew(self) -> None:
        """Renews this registry's leases, and takes over or fails the jobs whose lease has run out.

        The caller holds the registry's lock.
        """
        records = {job_id: job.record for job_id, job in self._running.items()}
        lease_until = time.time() + LEASE_SECONDS
        for job_id in await self._state.run(job_queries.renew, self._owner, records, lease_until):
            # One that has just stored its own outcome still has to hand it to its caller.
            if (job := self._running.get(job_id)) and not job.ending:
                job.stop()
        for task, record, saved in await self._state.run(
            job_queries.adopt, self._owner, lease_until
        ):
            if record.id not in self._running:  # Else it is still ending, and is taken next time.
                self._launch(RunningJob(task, record, None, saved), self._resume)

    async def close(self) -> None:
        """Stops the jobs, and leaves those that can go on to the next registry."""
        if not self._running:
            return
        for job in self._running.values():
            job.stop()
        with suppress(Unavailable):
            await self._state.run(job_queries.renew, self._owner, {}, 0)

    async def _run(
        self,
        job: RunningJob[T],
        work: Callable[[RunningJob[T]], Awaitable[T]],
        after: Sequence[RunningJob[Any]],
    ) -> T:
        try:
            if after:
                await asyncio.wait([one.future for one in after])
            result = await _with_retries(job, work)
        except BicameralError as error:
            await self._end(job, error.message)
            raise
        except Exception:
            logger.exception("Job %s of %s failed", job.record.id, job.task.name)
            await self._end(job, cause := "it failed; the server's log has the cause")
            raise BicameralError(cause) from None
        await self._end(job, None)
        return result

    async def _end(self, job: RunningJob[Any], error: str | None) -> None:
        job.ending = True
        with suppress(Unavailable):  # It is marked as cut off once the database is back.
            await self._state.run(
                job_queries.end, job.record.id, "failed" if error else "done", error
            )

    def _forget(self, job: RunningJob[Any]) -> None:
        del self._running[job.record.id]
        if not job.future.cancelled():
            job.future.exception()  # It is in the record, so asyncio need not log it.


async def _with_retries(job: RunningJob[T], work: Callable[[RunningJob[T]], Awaitable[T]]) -> T:
    """A job that can start again also does so if a model or the database has gone away."""
    failures, reached = 0, 0
    while True:
        try:
            return await work(job)
        except Unavailable:
            job.report("Waiting for a model or the database", 0)
            failures, reached = 1 if len(job.reached) > reached else failures + 1, len(job.reached)
            if not job.saved or failures > _RETRIES:
                raise
        await asyncio.sleep(RETRY_SECONDS)
