"""Deletes versions, and replaces the files of one that a text was erased from."""

import sqlalchemy as sa

from bicameral.errors import Conflict, NotFound
from bicameral.tasks.store.queries import DELETED, all_tasks, is_version, stored_versions
from bicameral.tasks.store.schema import jobs, tasks, versions
from bicameral.tasks.version import TaskVersion


def delete(db: sa.Connection, task_id: int, number: int) -> None:
    """Its number is not used again. Its certificates stay, since they say which rows are stale."""
    (task,) = all_tasks(db, id=task_id)
    if number == task.live:
        raise Conflict(f"version {number} is live; make another one live first", "version")
    change = versions.update().where(is_version(task_id, number), versions.c.status != DELETED)
    if not db.execute(
        change.values(status=DELETED, digest=None, document=None, weights=None)
    ).rowcount:
        raise NotFound(f"{task.name} has no version {number}", "version")
    history = [one for one in task.history if one != number]
    while history and history[-1] == task.live:
        history.pop()
    db.execute(tasks.update().where(tasks.c.id == task_id).values(history=history))


def prune(db: sa.Connection, task_id: int) -> None:
    """Keeps the newest, the live one, the one that a rollback goes to, and any that a job has."""
    (task,) = all_tasks(db, id=task_id)
    if (kept := task.settings.keep_versions) == "all":
        return
    active = sa.select(jobs.c.version).where(jobs.c.task_id == task_id, jobs.c.ended.is_(None))
    in_use = {task.live, task.previous, *db.scalars(active)}
    ready = [one.number for one in stored_versions(db, task_id)[task_id] if one.status == "ready"]
    for number in sorted(set(ready[:-kept]) - in_use):
        delete(db, task_id, number)


def replace_files(db: sa.Connection, task: int, number: int, version: TaskVersion) -> None:
    files = {"digest": version.digest, "document": version.document, "weights": version.weights}
    db.execute(versions.update().where(is_version(task, number)).values(**files))
