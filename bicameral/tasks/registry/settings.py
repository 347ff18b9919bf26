"""Creates a task or changes its settings, and refuses a change that would stop its promise."""

import re
from typing import Any

import sqlalchemy as sa

from bicameral.config.validation import validate
from bicameral.errors import BadRequest, Conflict, listed
from bicameral.schemas.labels import is_none
from bicameral.schemas.promise import OTHER_LABELS, Budget
from bicameral.schemas.settings import NAME_PATTERN, TaskSettings
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.promotion import voids_live
from bicameral.tasks.registry.removal import remove
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import (
    log_queries,
    promise_queries,
    queries,
    row_queries,
    version_queries,
)
from bicameral.tasks.store.queries import StoredTask


async def put(state: State, jobs: Jobs, name: str, fields: dict[str, Any], force: bool) -> None:
    async with state.changing():
        known = await state.find(name)
        settings = validate(TaskSettings, (known.settings.model_dump() if known else {}) | fields)
        if fields.get("model") is not None:
            model = state.config.find_model(settings.model)
            if not model.decide.enabled:
                raise BadRequest(f"decisions are turned off for {model.name}", "model")
            settings = settings.model_copy(update={"model": model.name})
        if (encoder := fields.get("encoder")) is not None:
            state.config.find_encoder(encoder)
        if known and known.settings.is_multilabel != settings.is_multilabel:
            await state.run(_check_empty, known)
        if fields.keys() & Budget.model_fields.keys():
            settings = await _with_spelled_budget(state, known, settings)
        if known and not force:
            if problem := voids_live(state, known, settings.budget):
                raise Conflict(f"{problem}, or send force: true", "max_error")
            if fields.get("none_label") is not None:
                _check_none_label(state, known, settings)
        await prepare_for(state, name)

        ends_log = known is not None and known.settings.log is not None and settings.log is None

        def save(db: sa.Connection) -> tuple[None, set[str]]:
            task = queries.put_task(db, name, settings)
            logged = log_queries.logged_texts(db, task) if ends_log else set()
            log_queries.prune(db, task)
            version_queries.prune(db, task.id)
            return None, logged

        if known and ends_log:
            await remove(state, jobs, [known], save)
        else:
            await state.database.free(save)


async def prepare_for(state: State, name: str) -> None:
    """Checks a task's name, and creates the database if this is its first task."""
    if not re.fullmatch(NAME_PATTERN, name):
        rule = "1 to 100 letters, digits, dots, dashes or underscores"
        raise BadRequest(f"a task's name is {rule}, and starts with a letter or digit", "name")
    await state.database.create()


async def budget_to_certify(state: State, task: StoredTask, asked: Budget) -> Budget:
    """The task's budget, with the limits that a request sets."""
    settings = task.settings
    if asked.is_set:
        changed = settings.model_copy(update=asked.model_dump(exclude_none=True))
        settings = await _with_spelled_budget(state, task, changed)
    if not settings.budget.is_set:
        remedy = "set its max_error or min_recall first"
        raise Conflict(f"{task.name} has no error budget; {remedy}", "max_error")
    return settings.budget


async def _with_spelled_budget(
    state: State, task: StoredTask | None, settings: TaskSettings
) -> TaskSettings:
    """Spells the budget's labels as the task does. A task with no options yet takes any."""
    counts = (await state.run(row_queries.label_counts, task.id))[task.id] if task else {}
    labels = Labels(settings, counts)
    if not labels.options:
        return settings

    def spelled(limits: dict[str, float], field: str, known: list[str]) -> dict[str, float]:
        found = {}
        for given, limit in limits.items():
            label = given if given in known else labels.find_option(given)
            if label is None or label not in known:
                raise BadRequest(f"{given[:100]!r} is not one of: {listed(known)}", field)
            if label in found:
                raise BadRequest(f"names {label!r} twice", field)
            found[label] = limit
        return found

    changes = {}
    if isinstance(settings.max_error, dict):
        known = [*labels.options, OTHER_LABELS]
        changes["max_error"] = spelled(settings.max_error, "max_error", known)
    if settings.min_recall:
        known = [label for label in (*labels.options, settings.none_label) if label]
        known = [label for label in known if label != OTHER_LABELS]
        changes["min_recall"] = spelled(settings.min_recall, "min_recall", known)
    return settings.model_copy(update=changes)


def accepted_answers(state: State, task: StoredTask) -> list[str]:
    """Those of the live version, as the task now spells them."""
    if not (task.live and (standing := state.standing(task, task.live))):
        return []
    return list(map(task.renames_since(task.live).one_today, standing.thresholds))


def _check_none_label(state: State, task: StoredTask, settings: TaskSettings) -> None:
    """Refuses to make an error of an answer that the live version accepts."""
    for answer in accepted_answers(state, task):
        if is_none(answer, settings.none_label):
            problem = f"live version {task.live} accepts the answer {answer!r}"
            raise Conflict(f"{problem}; send force: true, and fit again", "none_label")


def _check_empty(db: sa.Connection, task: StoredTask) -> None:
    """A label cannot be read as a list of labels, nor a list as one."""
    rows, versions = row_queries.label_counts(db, task.id), queries.stored_versions(db, task.id)
    if (
        rows
        or versions
        or promise_queries.count_test_rows(db, task.id)
        or log_queries.audits(db, task)
    ):
        problem = "cannot change to or from multilabel once the task has rows or versions"
        raise Conflict(f"{problem}; make a new task, or delete this one", "kind")
