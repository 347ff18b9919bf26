"""The task registry: everything that the task routes ask for, with no HTTP and no Ray."""

import asyncio
import contextvars
import importlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from bicameral.config.environment import database_url
from bicameral.config.server import Config
from bicameral.errors import Conflict, NotFound, Unavailable
from bicameral.schemas import tasks as replies
from bicameral.schemas.promise import Budget, Certificate
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.catalog import Catalog, model_for, model_problem
from bicameral.tasks.fitting.resources import Models
from bicameral.tasks.log import LogBatch
from bicameral.tasks.registry import certify, push, review, settings, views
from bicameral.tasks.registry.data import DataRegistry
from bicameral.tasks.registry.decision_log import DecisionLog
from bicameral.tasks.registry.fit_request import checked_fit
from bicameral.tasks.registry.jobs import Jobs, RunningJob
from bicameral.tasks.registry.promotion import promoting
from bicameral.tasks.registry.publisher import Publisher
from bicameral.tasks.registry.saved_jobs import SAVED_JOB, SavedCertification, SavedFit, SavedPush
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import (
    queries,
    version_queries,
)
from bicameral.tasks.store.database import Database
from bicameral.tasks.version import TaskVersion

REFRESH_SECONDS = 2
LARGE_FIT_ROWS = 5000
_LARGE_FITS_AT_ONCE = 2
"""Each may take gigabytes. No other job waits for one of another task."""
logger = logging.getLogger("ray.serve")


class Registry(DataRegistry):
    def __init__(
        self, config: Config, models: Models, running_routers: Callable[[], Awaitable[int]]
    ) -> None:
        database = Database(config.state_dir, database_url())
        self._state = State(config, database, Publisher(running_routers), models)
        self._jobs, self._log = Jobs(self._state, self._resume), DecisionLog(self._state)
        self._views = views.Views(self._state, self._jobs, self._log)
        self._large_fits = asyncio.Semaphore(_LARGE_FITS_AT_ONCE)
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._state.database.open()
        steps = self._scan_folders, self._refresh, self._log.prune
        for step in steps:
            await step()
        for step in (*steps, self._log.samples.run):
            self._loops.append(asyncio.create_task(_repeat(step), context=contextvars.Context()))

    async def stop(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await self._jobs.close()
        await self._state.database.close()

    async def watch(self, router: str, revision: str) -> Catalog | None:
        """Confirms that the Router has `revision`, and waits a few seconds for another."""
        return await self._state.publisher.watch(router, revision)

    async def fetch(self, digests: Sequence[str]) -> list[TaskVersion]:
        """The versions that still exist."""
        return await self._state.versions(digests)

    async def list_tasks(self) -> list[replies.Task]:
        state = self._state
        stored = await state.run(self._views.tasks, None) if state.database.exists else []
        names = {task.name for task in stored}
        folders = (one for one in state.folders.tasks.values() if one.entry.name not in names)
        return [*map(views.folder_task, folders), *stored]

    async def get_task(self, name: str) -> replies.Task:
        if folder := self._state.folder(name):
            return views.folder_task(folder)
        async with self._state.lock:
            await self._state.task(name)
            return (await self._state.run(self._views.tasks, name))[0]

    async def put_task(
        self, name: str, fields: dict[str, Any], force: bool = False
    ) -> replies.Task:
        """Fields that are left out keep their values, and a null restores the default."""
        await settings.put(self._state, self._jobs, name, fields, force)
        return await self.get_task(name)

    async def delete_task(self, name: str) -> None:
        async with self._state.changing():
            task = await self._state.task(name)
            await self._state.database.free(queries.delete_task, task.id)
            for job in self._jobs.running(task):
                job.stop()
            self._log.forget(task.id)
            with suppress(Unavailable):  # With no room for that, the deletion still stands.
                await self._state.database.compact()

    async def start_fit(self, name: str, request: FitRequest) -> replies.Version:
        """Begins a version. If an identical fit has not read its rows yet, gives that one's."""
        state = self._state
        async with state.lock:
            task = await state.task(name)
            fit = await state.run(checked_fit, state.config, task, request)
            earlier, asked = self._jobs.running(task, "fit"), (request, task.settings)
            if earlier and earlier[-1].request == asked and earlier[-1].record.status == "waiting":
                job = earlier[-1]
            else:
                work = partial(self._fit, fit)
                job = await self._jobs.start(task, "fit", None, work, asked, fit.as_json())
        return replies.Version(
            task=name, version=job.record.version, job=job.record.id, status="fitting", progress=0
        )

    async def get_version(self, name: str, number: int) -> replies.Version:
        state = self._state
        if folder := state.folder(name):
            view = views.folder_version(folder, number)
        else:
            async with state.lock:
                view = await state.run(self._views.version, await state.task(name), number)
        if view is None:
            raise NotFound(f"{name} has no version {number}", "version")
        if view.status != "ready":
            return view
        return views.with_details(view, await state.ready_version(name, number))

    async def delete_version(self, name: str, number: int) -> None:
        """Cancels its fit, if that runs."""
        async with self._state.changing():
            task = await self._state.task(name)
            await self._state.database.free(version_queries.delete, task.id, number)
            await self._jobs.cancel_of_version(task, number)

    async def get_files(self, name: str, number: int) -> TaskVersion:
        return await self._state.ready_version(name, number)

    async def add_files(
        self, name: str, version: TaskVersion, test_rows: Upload, promote: bool, force: bool
    ) -> replies.Version:
        """Stores and certifies a version from elsewhere. A new task takes its settings from it."""
        state = self._state
        if known := await state.find(name):
            self._jobs.check_room(known, "certify")  # Before anything is stored.
        task, number = await push.store(state, name, version)
        if test_rows.rows:
            await self.add_test_rows(name, test_rows)
        problem = None
        if task.settings.budget.is_set:
            async with state.lock:
                work = partial(certify.certify_new_version, state)
                pushed = SavedPush(promote=promote, force=force)
                saved = pushed.as_json() if version.task.stages else None
                job = await self._jobs.start(task, "certify", number, work, saved=saved)
            problem = await job.result()
        if promote:
            await push.promote(state, task, number, force, problem)
        return await self.get_version(name, number)

    async def set_live(
        self, name: str, number: int, force: bool = False, rollback: bool = False
    ) -> replies.Task:
        state = self._state
        task = await state.task(name)
        await state.run(queries.check_ready, task.id, number)
        document = (await state.ready_version(name, number)).task
        model = model_for(state.config, document, task.settings.model)
        if problem := model_problem(state.config, model, document):
            raise Conflict(f"version {number} {problem}", "version")
        async with promoting(state, task, number) as promotion:
            if not force and (problem := promotion.refusal()):
                raise Conflict(problem, "version")
            await (promotion.roll_back() if rollback else promotion.make_live())
        return await self.get_task(name)

    async def certify(
        self, name: str, number: int, upload: Upload | None, asked: Budget
    ) -> replies.Certification:
        """On the test set, with the upload's rows added, and on the audits."""
        certificate = await (await self._start_certifying(name, number, upload, asked)).result()
        return replies.Certification(**dict(certificate), **(upload.report if upload else {}))

    async def start_certifying(
        self, name: str, number: int, upload: Upload | None, asked: Budget
    ) -> replies.Job:
        """As `certify`, without waiting."""
        return (await self._start_certifying(name, number, upload, asked)).record

    async def list_jobs(self, name: str) -> list[replies.Job]:
        if self._state.folder(name):
            return []
        return await self._state.run(self._jobs.listed, await self._state.task(name))

    async def get_job(self, name: str, job: int) -> replies.Job:
        return await self._jobs.get(await self._state.task(name), job)

    async def cancel_job(self, name: str, job: int) -> replies.Job:
        return await self._jobs.cancel(await self._state.task(name), job)

    async def log(self, batch: LogBatch) -> None:
        await self._log.add(batch)

    async def review(self, name: str, limit: int) -> replies.ReviewQueue:
        return await review.review(self._state, name, limit)

    async def feedback(self, decision: str, label: object, by_admin: bool) -> replies.Feedback:
        """No label skips the decision."""
        return await self._log.feedback(decision, label, by_admin)

    async def _resume(self, job: RunningJob[Any]) -> None:
        state, saved = self._state, SAVED_JOB.validate_python(job.saved)
        if isinstance(saved, SavedFit):
            await self._fit(saved, job)
        elif isinstance(saved, SavedCertification):
            await certify.certify_on_request(state, saved, job)
        else:
            problem = await certify.certify_new_version(state, job)
            if saved.promote:
                await push.promote(state, job.task, job.record.version, saved.force, problem)

    async def _fit(self, fit: SavedFit, job: RunningJob[None]) -> None:
        # scikit-learn takes seconds to import, and most starts do not need it.
        await asyncio.to_thread(importlib.import_module, f"{__package__}.fit_version")
        from bicameral.tasks.registry.fit_version import fit_version

        # A slow fit spends its hours waiting for a model, and must not hold up others.
        is_large = fit.rows > LARGE_FIT_ROWS and not fit.request.is_slow
        async with self._large_fits if is_large else nullcontext():
            await fit_version(self._state, job, fit)

    async def _start_certifying(
        self, name: str, number: int, upload: Upload | None, asked: Budget
    ) -> RunningJob[Certificate]:
        state = self._state
        async with state.lock:
            task = await state.task(name)
            budget = await settings.budget_to_certify(state, task, asked)
            if upload:
                upload.check_kind(task.settings)
            rows = [(row.state, row.label) for row in upload.rows] if upload else None
            changes = budget != task.settings.budget
            asked_for = SavedCertification(rows=rows, budget=budget, changes_budget=changes)
            if upload:
                more = {"subjects": upload.subjects, "file_name": upload.file_name}
                asked_for = asked_for.model_copy(update=more)
            version = await state.ready_version(name, number)
            live = state.publisher.catalog.find(name).live  # New rows are checked against it too.
            is_slow = version.task.stages or (rows and live and live.stages)
            work = partial(certify.certify_on_request, state, asked_for)
            request = asked_for.as_json()
            saved = request if is_slow else None
            return await self._jobs.start(task, "certify", number, work, request, saved)

    async def _scan_folders(self) -> None:
        await asyncio.to_thread(self._state.folders.scan)
        self._state.publish()

    async def _refresh(self) -> None:
        """Renews the jobs' leases, and publishes what a failure or another server has changed."""
        async with self._state.lock:
            await self._state.database.look_for_tables()
            await self._state.database.set_space_aside()
            await self._state.reload()  # First, since a job that is taken over needs the catalog.
            if self._state.database.exists:
                await self._jobs.renew()


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    """Runs the step for ever, and logs the first of each run of failures."""
    failing = False
    while True:
        await asyncio.sleep(REFRESH_SECONDS)
        try:
            await step()
            failing = False
        except Exception as error:
            if not failing:
                logger.warning("%s", error, exc_info=not isinstance(error, Unavailable))
            failing = True
