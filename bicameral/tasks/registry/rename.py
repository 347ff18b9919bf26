"""Renames a task's label, or merges it into another. Its versions go on giving the old one."""

from functools import cache

import sqlalchemy as sa

from bicameral.config.types import FIXED_OPTIONS
from bicameral.config.validation import validate
from bicameral.errors import BadRequest, Conflict, NotFound, listed
from bicameral.schemas.data import Renamed, RenameRequest
from bicameral.schemas.labels import fold_label, is_none
from bicameral.schemas.settings import MAX_SET_BYTES, TaskSettings
from bicameral.tasks.registry.settings import accepted_answers
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.rows.renames import Rename, with_labels
from bicameral.tasks.store import import_queries, job_queries, queries, row_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.store.schema import decisions, rows, tasks, test_rows, texts

_COLUMNS = {
    "rows": rows.c.label,
    "test_rows": test_rows.c.label,
    "decisions": decisions.c.label,
    "predicted": rows.c.predicted,
    "suggested": decisions.c.suggestion,
    "taught": texts.c.suggestion,
}


async def rename(state: State, name: str, asked: RenameRequest) -> Renamed:
    async with state.changing():
        task = await state.task(name)
        if task.settings.kind in FIXED_OPTIONS:
            raise BadRequest(f"a {task.settings.kind} has labels of its own", "from")
        return await state.run(_rename, task, asked, accepted_answers(state, task))


def _rename(
    db: sa.Connection, task: StoredTask, asked: RenameRequest, accepted: list[str]
) -> Renamed:
    if job_queries.of_task(db, task, active_only=True):
        raise Conflict(f"{task.name} is being fitted or certified; wait for that, or cancel it")
    labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
    old, other = labels.find_option(asked.old) or asked.old, labels.find_option(asked.new)
    merged = other not in (None, old)
    new = other if other and merged else " ".join(asked.new.split())
    if new == old:
        raise BadRequest("is the name that the label has", "to")
    if merged and (promised := {old, new} & set(task.settings.budget.named_labels)):
        problem = f"{min(promised)!r} has a promise of its own"
        raise Conflict(f"{problem}; remove that before you merge it", "from")
    if is_none(new, task.settings.none_label) and old in accepted:
        problem = f"live version {task.live} accepts the answer {old!r}, which would be an error"
        raise Conflict(f"{problem}; remove the task's budget first, and fit again", "to")

    def is_old(part: str) -> bool:
        found = labels.find_option(part)
        return found == old if found else fold_label(part) == fold_label(old)

    @cache
    def change(label: str) -> str:
        found = labels.joined([new if is_old(part) else part for part in labels.parts(label)])
        if len(found.encode()) > MAX_SET_BYTES:
            raise BadRequest(f"would put a row's labels over {MAX_SET_BYTES} bytes", "to")
        return found

    counts = {}
    for key, column in _COLUMNS.items():
        table = column.table
        stored = db.execute(sa.select(table.c.id, column).where(table.c.task_id == task.id))
        changes = [
            {"row": id, column.name: change(own)}
            for id, own in stored
            if own and change(own) != own
        ]
        if changes:
            db.execute(table.update().where(table.c.id == sa.bindparam("row")), changes)
        counts[key] = len(changes)
    if not (labels.find_option(old) or any(counts.values())):
        raise NotFound(f"{old[:100]!r} is not one of: {listed(labels.options)}", "from")
    import_queries.relabel(db, task.id, change)
    queries.put_task(db, task.name, _renamed(task.settings, old, new, merged))
    if last := queries.last_version(db, task.id):
        renames = [*task.renames, Rename(old, new, merged, last)]
        db.execute(tasks.update().where(tasks.c.id == task.id).values(renames=renames))
    shown = {key: counts[key] for key in ("rows", "test_rows", "decisions")}
    return Renamed(label=new, merged=merged, **shown)


def _renamed(settings: TaskSettings, old: str, new: str, merged: bool) -> TaskSettings:
    def change(label: str) -> str:
        return new if label == old else label

    def others(labels: list[str] | dict[str, str]) -> list[str]:
        return [label for label in labels if not (merged and label == old)]

    fields = settings.model_dump() | with_labels(settings.budget, change).model_dump()
    described = settings.descriptions
    fields["descriptions"] = {change(label): described[label] for label in others(described)}
    fields["options"] = settings.options and list(map(change, others(settings.options)))
    fields["abstain_label"] = settings.abstain_label and change(settings.abstain_label)
    if settings.none_label == old:
        fields["none_label"] = None if merged else new
    return validate(TaskSettings, fields)
