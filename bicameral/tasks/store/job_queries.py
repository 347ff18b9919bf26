"""What is read and written about jobs. Each runs in a transaction."""

import time
from collections.abc import Mapping

import sqlalchemy as sa

from bicameral.schemas.tasks import Job, JobKind, JobStatus
from bicameral.tasks.store import queries
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.store.schema import jobs

_KEPT = 100
"""Of a task's jobs that have ended."""
MAX_RESTARTS = 10
"""So that a job which kills its registry does not do so for ever."""
_ACTIVE = jobs.c.ended.is_(None)
_RESUMABLE = jobs.c.saved.is_not(None) & (jobs.c.restarts < MAX_RESTARTS)
_FIELDS = tuple(Job.model_fields.keys() - {"task"})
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


def save(db: sa.Connection, job: int, saved: Json) -> None:
    """Stores what it takes to start the job again."""
    db.execute(jobs.update().where(jobs.c.id == job, _ACTIVE).values(saved=saved))


def end(db: sa.Connection, job: int, status: JobStatus, error: str | None = None) -> None:
    """Ends it, unless it has ended. A fit that stored no version fails that version."""
    change = jobs.update().where(jobs.c.id == job, _ACTIVE).returning(jobs)
    outcome = {"status": status, "error": error, "ended": time.time(), "stage": None, "saved": None}
    for ended in db.execute(change.values(**outcome, progress=float(status == "done"))).all():
        if ended.kind == "fit" and error:
            queries.fail_version(db, ended.task_id, ended.version, error)


def renew(
    db: sa.Connection, owner: str, running: Mapping[int, Job], lease_until: float
) -> set[int]:
    """Saves the owner's progress and renews its leases. Gives those of `running` that it has lost.

    Any other job whose lease has run out, or which this owner has let go, ends as failed. One that
    can start again is left for `adopt`.
    """
    columns = *jobs.c["id", "owner", "lease_until"], _RESUMABLE.label("resumable")
    kept = set()
    for row in db.execute(sa.select(*columns).where(_ACTIVE)).all():
        change = jobs.update().where(jobs.c.id == row.id, jobs.c.owner == owner, _ACTIVE)
        if row.owner == owner and (job := running.get(row.id)):
            values = job.model_dump(include={"status", "stage", "progress"})
            db.execute(change.values(**values, lease_until=lease_until))
            kept.add(row.id)
        elif row.owner == owner and row.resumable:
            db.execute(change.values(lease_until=0))
        elif not row.resumable and (row.owner == owner or row.lease_until < time.time()):
            end(db, row.id, "failed", CUT_OFF)
    return running.keys() - kept


def adopt(db: sa.Connection, owner: str, lease_until: float) -> list[tuple[StoredTask, Job, Json]]:
    """Takes over the jobs that can start again and have no owner, the oldest first."""
    orphans = _ACTIVE, _RESUMABLE, jobs.c.lease_until < time.time()
    if db.scalar(sa.select(jobs.c.id).where(*orphans).limit(1)) is None:
        return []
    lease = {"owner": owner, "lease_until": lease_until, "restarts": jobs.c.restarts + 1}
    taken = db.execute(jobs.update().where(*orphans).values(**lease).returning(jobs)).mappings()
    found = []
    for row in sorted(taken, key=lambda row: row["id"]):
        (task,) = queries.all_tasks(db, id=row["task_id"])
        record = Job(task=task.name, **{key: row[key] for key in _FIELDS})
        found.append((task, record, row["saved"]))
    return found


def saved_of(db: sa.Connection, task: int) -> dict[int, Json]:
    query = sa.select(jobs.c.id, jobs.c.saved).where(jobs.c.task_id == task, _ACTIVE)
    return {id: saved for id, saved in db.execute(query) if saved}


def of_task(db: sa.Connection, task: StoredTask, active_only: bool = False) -> list[Job]:
    """The oldest first."""
    query = sa.select(*jobs.c[_FIELDS]).where(jobs.c.task_id == task.id).order_by(jobs.c.id)
    found = db.execute(query.where(_ACTIVE) if active_only else query)
    return [Job(task=task.name, **row) for row in found.mappings()]
