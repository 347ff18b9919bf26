"""The task registry: everything that the task routes ask for, with no HTTP and no Ray."""

import asyncio
import contextvars
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from bicameral.config.environment import database_url
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.errors import BadRequest, Conflict, NotFound, Unavailable, listed
from bicameral.schemas.promise import Budget
from bicameral.schemas.settings import NAME_PATTERN, FitRequest, TaskSettings
from bicameral.tasks.catalog import Catalog, model_for, model_problem, question_key
from bicameral.tasks.log import LogBatch
from bicameral.tasks.registry import rows, test_set, views
from bicameral.tasks.registry.budgets import check_none_label, voids_live, with_spelled_budget
from bicameral.tasks.registry.decision_log import DecisionLog
from bicameral.tasks.registry.fits import Fits, imported
from bicameral.tasks.registry.promotion import promoting
from bicameral.tasks.registry.publisher import Publisher
from bicameral.tasks.registry.state import State
from bicameral.tasks.registry.views import Json
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import log_queries, promise_queries, queries, row_queries
from bicameral.tasks.store.database import Database
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Models

REFRESH_SECONDS = 2
logger = logging.getLogger("ray.serve")


class Registry:
    def __init__(
        self, config: Config, models: "Models", running_routers: Callable[[], Awaitable[int]]
    ) -> None:
        database = Database(config.state_dir, database_url())
        self._state = State(config, database, Publisher(running_routers))
        self._fits = Fits(self._state, models)
        self._models, self._log = models, DecisionLog(self._state)
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._state.database.open()
        for step in (self._scan_folders, self._refresh, self._log.prune):
            await step()
            self._loops.append(asyncio.create_task(_repeat(step), context=contextvars.Context()))

    async def stop(self) -> None:
        self._fits.cancel()
        for loop in self._loops:
            loop.cancel()
        await self._state.database.close()

    async def watch(self, router: str, revision: str) -> Catalog | None:
        return await self._state.publisher.watch(router, revision)

    async def fetch(self, digests: Sequence[str]) -> list[TaskVersion]:
        return await self._state.versions(digests)

    async def list_tasks(self) -> list[Json]:
        state = self._state
        stored = await state.run(self._stored_views, None) if state.database.exists else []
        names = {task["name"] for task in stored}
        folders = (one for one in state.folders.tasks.values() if one.entry.name not in names)
        return [*map(views.folder_task, folders), *stored]

    async def get_task(self, name: str) -> Json:
        if folder := self._state.folder(name):
            return views.folder_task(folder)
        async with self._state.lock:
            await self._state.task(name)
            return (await self._state.run(self._stored_views, name))[0]

    async def put_task(self, name: str, fields: dict[str, Any], force: bool = False) -> Json:
        """Fields that are left out keep their values, and a null restores the default."""
        async with self._state.changing():
            known = await self._state.find(name)
            settings = validate(
                TaskSettings, (known.settings.model_dump() if known else {}) | fields
            )
            if fields.get("model") is not None:
                model = self._state.config.find_model(settings.model)
                if not model.decide.enabled:
                    raise BadRequest(f"decisions are turned off for {model.name}", "model")
                settings = settings.model_copy(update={"model": model.name})
            if fields.get("audit_rate") and not settings.log:
                raise BadRequest("needs a log, whose decisions it marks", "audit_rate")
            if fields.keys() & Budget.model_fields.keys():
                settings = await with_spelled_budget(self._state, known, settings)
            if known and not force and (problem := voids_live(self._state, known, settings.budget)):
                raise Conflict(f"{problem}, or send force: true", "max_error")
            if known and not force and fields.get("none_label") is not None:
                check_none_label(self._state, known, settings)
            await self._create(name)

            def put(db: sa.Connection) -> None:
                log_queries.prune(db, queries.put_task(db, name, settings))

            await self._state.run(put)
        return await self.get_task(name)

    async def delete_task(self, name: str) -> None:
        async with self._state.changing():
            task = await self._state.task(name)
            await self._state.run(queries.delete_task, task.id)
            self._fits.cancel(task.id)
            self._log.forget(task.id)

    async def add_rows(self, name: str, upload: Upload) -> Json:
        return await rows.add(self._state, name, upload)

    async def get_rows(
        self, name: str, after: int, limit: int, task_id: int | None = None
    ) -> tuple[int | None, list[Json]]:
        """The task's id, and a page of rows. With `task_id`, 409 if it is another task now."""
        if self._state.folder(name):
            return None, []
        task = await self._state.task(name, task_id)
        return task.id, await self._state.run(row_queries.page_of_rows, task.id, after, limit)

    async def delete_row(self, name: str, row: int) -> None:
        await self._state.run(row_queries.delete_row, (await self._state.task(name)).id, row)

    async def start_fit(self, name: str, request: FitRequest) -> Json:
        number = await self._fits.start(name, request)
        return {"task": name, "version": number, "status": "fitting", "progress": 0.0}

    async def get_version(self, name: str, number: int) -> Json:
        state, fit = self._state, None
        if folder := state.folder(name):
            summaries, live = [views.folder_summary(folder)] * bool(folder.version), 1
            attempts = []
        else:
            async with state.lock:
                task = await state.task(name)
                fit = self._fits.running.get((task.id, number))
                stored = (await state.run(queries.version_summaries, task.id))[task.id]
                summaries = [views.with_certificate(one, task, state) for one in stored]
                attempts = [one.model_dump() for one in state.certificates(task, number)]
            live = task.live or 0
        if (summary := next((one for one in summaries if one["version"] == number), None)) is None:
            raise NotFound(f"{name} has no version {number}", "version")
        view = {"task": name, **views.with_progress(summary, fit), "live": live == number}
        view["certificates"] = attempts
        if view["status"] == "ready":
            view |= views.version_details((await state.versions([summary["digest"]]))[0].task)
        return view

    async def get_files(self, name: str, number: int) -> TaskVersion:
        return await self._state.ready_version(name, number)

    async def add_files(
        self, name: str, version: TaskVersion, test_rows: Upload, promote: bool, force: bool
    ) -> Json:
        """Stores and certifies a version from elsewhere. A new task takes its settings from it."""
        state, document = self._state, version.task
        async with state.changing():
            known = await state.find(name)
            model = model_for(state.config, document, known.settings.model if known else None)
            if problem := model_problem(state.config, model, document):
                raise Conflict(f"the task {problem}", "task")
            fields = document.model_dump(mode="json", include=set(TaskSettings.model_fields))
            settings = (
                known.settings if known else validate(TaskSettings, fields | {"model": model.name})
            )
            if known:
                await state.run(_check_belongs, known, document)
            await self._create(name)

            def add(db: sa.Connection) -> tuple[StoredTask, int]:
                task = queries.put_task(db, name, settings)
                number = queries.begin_version(db, task.id)
                read_at = log_queries.latest_time(db, task)
                queries.finish_version(db, task.id, number, version, read_at)
                return task, number

            task, number = await state.run(add)
        if test_rows.rows:
            await self.add_test_rows(name, test_rows)
        module = await imported("certify")
        problem = await module.certify_new_version(state, self._models, task, number)
        if promote:
            async with promoting(state, self._models, task, number) as promotion:
                outcome = await promotion.attempt(force, problem)
                await state.run(queries.save_promotion, task.id, number, outcome)
            if not outcome["promoted"]:
                problem = f"version {number} is stored, but is not live: {outcome['reason']}"
                raise Conflict(problem, "promote")
        return await self.get_version(name, number)

    async def set_live(
        self, name: str, number: int, force: bool = False, rollback: bool = False
    ) -> Json:
        state = self._state
        task = await state.task(name)
        await state.run(queries.check_ready, task.id, number)
        document = (await state.ready_version(name, number)).task
        model = model_for(state.config, document, task.settings.model)
        if problem := model_problem(state.config, model, document):
            raise Conflict(f"version {number} {problem}", "version")
        async with promoting(state, self._models, task, number) as promotion:
            if not force and (problem := promotion.refusal()):
                raise Conflict(problem, "version")
            await (promotion.roll_back() if rollback else promotion.make_live())
        return await self.get_task(name)

    async def certify(self, name: str, number: int, upload: Upload | None, asked: Budget) -> Json:
        """On the test set, with the upload's rows added, and on the audits."""
        module = await imported("certify")
        found = await module.certify_on_request(
            self._state, self._models, name, number, upload, asked
        )
        return dict(found.model_dump()) | (upload.report if upload else {})

    async def add_test_rows(self, name: str, upload: Upload) -> Json:
        counts = await test_set.add(self._state, name, upload)
        await (await imported("certify")).check_live(self._state, self._models, name)
        return counts | upload.report

    async def get_test_rows(
        self, name: str, after: int, limit: int, task_id: int | None = None
    ) -> tuple[int | None, list[Json]]:
        """As `get_rows`."""
        if self._state.folder(name):
            return None, []
        task = await self._state.task(name, task_id)
        return task.id, await self._state.run(
            test_set.page, task, self._state.stale_before(task), after, limit
        )

    async def delete_test_rows(self, name: str, row: int | None) -> int:
        """One row, or with None all of them. Certificates stay as they are."""
        task = await self._state.task(name)
        return await self._state.run(promise_queries.delete_test_rows, task.id, row)

    async def log(self, batch: LogBatch) -> None:
        await self._log.add(batch)

    async def review(self, name: str, limit: int) -> list[Json]:
        return await self._log.review(name, limit)

    async def feedback(self, decision: str, label: str | None, by_admin: bool) -> Json:
        """No label skips the decision."""
        return await self._log.feedback(decision, label, by_admin)

    async def _create(self, name: str) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            rule = "1 to 100 letters, digits, dots, dashes or underscores"
            raise BadRequest(f"a task's name is {rule}, and starts with a letter or digit", "name")
        await self._state.database.create()

    def _stored_views(self, db: sa.Connection, name: str | None) -> list[Json]:
        tasks = queries.all_tasks(db, name)
        only = tasks[0].id if name else None
        counts, summaries = row_queries.label_counts(db, only), queries.version_summaries(db, only)
        found = []
        for task in tasks:
            versions = [
                views.with_progress(
                    views.with_certificate(one, task, self._state),
                    self._fits.running.get((task.id, one["version"])),
                )
                for one in summaries[task.id]
            ]
            view = views.stored_task(task, counts[task.id], versions) | self._log.status(db, task)
            view["test_rows"] = promise_queries.count_test_rows(db, task.id)
            found.append(view | {"accepts": bool(self._state.standing(task, task.live))})
        return found

    async def _scan_folders(self) -> None:
        await asyncio.to_thread(self._state.folders.scan)
        self._state.publish()

    async def _refresh(self) -> None:
        """Mends what a failure left: a fit with no process, or a change that was not published."""
        async with self._state.lock:
            if self._state.database.exists:
                await self._state.run(queries.fail_cut_off, set(self._fits.running))
            await self._state.reload()


def _check_belongs(db: sa.Connection, task: StoredTask, document: Task) -> None:
    """Refuses a version that answers another question than the task's."""
    settings, theirs = task.settings, set(document.options)
    ours = set(Labels(settings, row_queries.label_counts(db, task.id)[task.id]).options)
    # Where the rows give the options, a version may be older or newer than they are.
    fits = ours == theirs if settings.stated_options else ours <= theirs or theirs <= ours
    if question_key(document.kind, document.question) != question_key(
        settings.kind, settings.question
    ):
        problem = f"it answers the {document.kind} {document.question[:200]!r}"
        problem += f", and {task.name} asks the {settings.kind} {settings.question[:200]!r}"
    elif not fits:
        problem = f"it differs from {task.name} in the options {listed(sorted(ours ^ theirs))}"
    else:
        return
    raise Conflict(f"{problem}; give it another name, or change the task's settings first", "task")


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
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
