"""Takes a version that was fitted elsewhere into a task."""

import sqlalchemy as sa

from bicameral.config.validation import validate
from bicameral.errors import Conflict, listed
from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.catalog import encoder_for, model_for, model_problem, question_key
from bicameral.tasks.registry.promotion import promoting
from bicameral.tasks.registry.settings import prepare_for
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import log_queries, queries, row_queries, version_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion


async def store(state: State, name: str, version: TaskVersion) -> tuple[StoredTask, int]:
    """The task, which is created if it is new, and the version's number."""
    document = version.task
    async with state.changing():
        known = await state.find(name)
        model = model_for(state.config, document, known.settings.model if known else None)
        if problem := model_problem(state.config, model, document):
            raise Conflict(f"the task {problem}", "task")
        if known:
            await state.run(_check_belongs, known, document)
            settings = known.settings
        else:
            fields = document.model_dump(mode="json", include=set(TaskSettings.model_fields))
            settings = validate(TaskSettings, fields | {"model": model.name if model else None})
        encoder = encoder_for(state.config, document)
        is_first = not (known and state.publisher.catalog.find(name).versions)
        if is_first and encoder and encoder != state.config.encoder and not settings.encoder:
            settings = settings.model_copy(update={"encoder": encoder.name})
        await prepare_for(state, name)

        def add(db: sa.Connection) -> tuple[StoredTask, int]:
            task = queries.put_task(db, name, settings)
            number = queries.begin_version(db, task.id)
            queries.finish_version(db, task.id, number, version, log_queries.latest_time(db, task))
            version_queries.prune(db, task.id)
            return task, number

        return await state.run(add)


async def promote(
    state: State, task: StoredTask, number: int, force: bool, problem: str | None
) -> None:
    """Makes it live, or raises Conflict. `problem` says why it could not be certified."""
    async with promoting(state, task, number) as promotion:
        outcome = await promotion.attempt(force, problem)
        await state.run(queries.save_promotion, task.id, number, outcome)
    if not outcome.promoted:
        raise Conflict(f"version {number} is stored, but is not live: {outcome.reason}", "promote")


def _check_belongs(db: sa.Connection, task: StoredTask, document: Task) -> None:
    """Refuses a version that answers another question than the task's."""
    settings, theirs = task.settings, set(document.options)
    ours = set(Labels(settings, row_queries.label_counts(db, task.id)[task.id]).options)
    # Where the rows give the options, a version may be older or newer than they are.
    fits = ours == theirs if settings.stated_options else ours <= theirs or theirs <= ours
    asked = question_key(settings.kind, settings.question)
    if question_key(document.kind, document.question) != asked:
        problem = f"it answers the {document.kind} {document.question[:200]!r}"
        problem += f", and {task.name} asks the {settings.kind} {settings.question[:200]!r}"
    elif not fits:
        problem = f"it differs from {task.name} in the options {listed(sorted(ours ^ theirs))}"
    else:
        return
    raise Conflict(f"{problem}; give it another name, or change the task's settings first", "task")
