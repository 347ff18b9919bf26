"""What is read and written about jobs. Each runs in a transaction."""

import time
from collections.abc import Mapping

import sqlalchemy as sa

from bicameral.schemas.tasks import Job, JobKind, JobStatus
from bicameral.tasks.store import queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.store.schema import jobs

_KEPT = 100
"""Of a task's jobs that have ended."""
_ACTIVE = jobs.c.ended.is_(None)
CUT_OFF = "it was cut off; start it again, and the rows that it had read are not read twice"


def begin(
    db: sa.Connection, task: int, kind: JobKind, version: int, owner: str, lease_until: float
) -> int:
    own = jobs.c.task_id == task
    newest = sa.select(jobs.c.id).where(own).order_by(jobs.c.id.desc()).limit(_KEPT)
    db.execute(jobs.delete().where(own, ~_ACTIVE, jobs.c.id.not_in(newest.correlate(None))))
    job = {"task_id": task, "kind": kind, "version": version, "status": "waiting"}
    lease = {"owner": owner, "lease_until": lease_until, "created": time.time()}
    return int(db.execute(jobs.insert().values(**job, **lease).returning(jobs.c.id)).scalar_one())


def end(db: sa.Connection, job: int, status: JobStatus, error: str | None = None) -> None:
    """Ends it, unless it has ended. A fit that stored no version fails that version."""
    change = jobs.update().where(jobs.c.id == job, _ACTIVE).returning(jobs)
    outcome = {"status": status, "error": error, "ended": time.time(), "stage": None}
    for ended in db.execute(change.values(**outcome, progress=float(status == "done"))).all():
        if ended.kind == "fit" and error:
            queries.fail_version(db, ended.task_id, ended.version, error)


def renew(
    db: sa.Connection, owner: str, running: Mapping[int, Job], lease_until: float
) -> set[int]:
    """Saves the owner's progress and renews its leases. Gives those of `running` that have ended.

    Any other job whose lease has run out, or which this owner has lost, ends as failed.
    """
    active = db.execute(sa.select(jobs.c.id, jobs.c.owner, jobs.c.lease_until).where(_ACTIVE)).all()
    for row in active:
        if job := running.get(row.id):
            values = job.model_dump(include={"status", "stage", "progress"})
            change = jobs.update().where(jobs.c.id == row.id, _ACTIVE)
            db.execute(change.values(**values, lease_until=lease_until))
        elif row.owner == owner or row.lease_until < time.time():
            end(db, row.id, "failed", CUT_OFF)
    return running.keys() - {row.id for row in active}


def of_task(db: sa.Connection, task: StoredTask, active_only: bool = False) -> list[Job]:
    """The oldest first."""
    columns = jobs.c[tuple(Job.model_fields.keys() - {"task"})]
    query = sa.select(*columns).where(jobs.c.task_id == task.id).order_by(jobs.c.id)
    found = db.execute(query.where(_ACTIVE) if active_only else query)
    return [Job(task=task.name, **row) for row in found.mappings()]
