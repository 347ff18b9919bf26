"""Test sets, pools, certificates, jobs, uploads, subjects, and the history of a task."""

import json
import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_KEY_BYTES = 16
_DOMINANT = "one label is so common that it could hide the errors of the others"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("history", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("tasks", sa.Column("renames", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("rows", _flag("from_feedback"))
    op.add_column("rows", sa.Column("predicted", sa.Text))
    op.add_column("rows", sa.Column("label_probability", sa.Double))
    op.add_column("rows", _flag("checked"))
    op.add_column("versions", sa.Column("read_at", sa.Double))
    op.add_column("decisions", sa.Column("held_at", sa.Double))
    op.add_column("decisions", _flag("trained"))
    op.create_table(
        "certificates",
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
        sa.Column("document", sa.JSON, nullable=False),
    )
    op.create_table(
        "test_rows",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("text_key", sa.LargeBinary, nullable=False, index=True),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("label", sa.JSON, nullable=False),
        sa.Column("held_at", sa.Double, nullable=False),
        sa.Column("trained", sa.Boolean, nullable=False),
        sa.Index("test_rows_by_task", "task_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "jobs",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("stage", sa.Text),
        sa.Column("progress", sa.Double, nullable=False, server_default="0"),
        sa.Column("error", sa.JSON),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("ended", sa.Double, index=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("saved", sa.JSON(none_as_null=True)),
        sa.Column("restarts", sa.Integer, nullable=False, server_default="0"),
        sa.Index("jobs_by_task", "task_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "texts",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("text_key", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("skipped", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("suggestion", sa.JSON),
        sa.Column("suggestion_probability", sa.Double),
        sa.UniqueConstraint("text_key", "task_id"),
        sa.Index("texts_by_task", "task_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "imports",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("file", sa.JSON),
        sa.Column("added", sa.Integer, nullable=False),
        sa.Column("relabelled", sa.Integer, nullable=False),
        sa.Column("changes", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "subjects",
        sa.Column("text_key", sa.LargeBinary, primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True, index=True),
    )
    op.create_index("decisions_by_text", "decisions", ["text_key", "task_id"])
    _move_data(op.get_bind())
    op.drop_column("versions", "certificate")
    op.drop_column("versions", "certified_keys")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _move_data(db: sa.Connection) -> None:
    tasks, versions, decisions, certificates = (
        sa.Table(name, sa.MetaData(), autoload_with=db)
        for name in ("tasks", "versions", "decisions", "certificates")
    )
    now = time.time()
    unfinished = versions.update().where(versions.c.status == "fitting")
    db.execute(unfinished.values(status="failed", error="it was cut off by an upgrade; fit again"))
    columns = versions.c["task_id", "number", "was_live", "certificate", "certified_keys"]
    ready = db.execute(sa.select(*columns).where(versions.c.status == "ready")).all()
    for task, live, settings in db.execute(sa.select(*tasks.c["id", "live", "settings"])).all():
        were_live = (one.number for one in ready if one.task_id == task and one.was_live)
        history = sorted(number for number in were_live if number < (live or 0))
        settings = settings | {"keep_versions": "all"}  # Programs may ask for any of them.
        db.execute(
            tasks.update().where(tasks.c.id == task).values(history=history, settings=settings)
        )
    for one in ready:
        version = (versions.c.task_id == one.task_id) & (versions.c.number == one.number)
        logged = decisions.c.task_id == one.task_id
        # Format 2 has only the time at which a fit was queued. Its first use is surely later.
        first_use = sa.select(sa.func.min(decisions.c.created))
        answered = db.scalar(first_use.where(logged, decisions.c.version == one.number))
        certified = one.certificate["created"] if one.certificate else now
        read_at = min(certified, answered - 1e-6 if answered else now)
        db.execute(versions.update().where(version).values(read_at=read_at))
        if not one.certificate:
            continue
        task_file = json.loads(
            db.execute(sa.select(versions.c.document).where(version)).scalar_one()
        )
        document = _certificate(one.certificate, task_file)
        key = {"task_id": one.task_id, "version": one.number, "attempt": 1}
        db.execute(certificates.insert().values(**key, document=document))
        # Later fits leave these out from now on. An earlier one may have learnt some of them.
        keys = one.certified_keys or b""
        hold = decisions.update().where(logged, decisions.c.audit).values(held_at=now)
        if held := [{"key": keys[i : i + _KEY_BYTES]} for i in range(0, len(keys), _KEY_BYTES)]:
            db.execute(hold.where(decisions.c.text_key == sa.bindparam("key")), held)


def _certificate(old: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had one threshold for all answers, which is no promise where one is dominant."""
    passed = old["threshold"] is not None
    thresholds = dict.fromkeys(task["options"], old["threshold"]) if passed else {}
    new = old | {"status": "passed" if passed else "failed", "thresholds": thresholds, "risk": 0.1}
    counts = [label["rows"] for label in task.get("report", {}).get("labels", [])]
    if passed and counts and max(counts) > 2 / 3 * sum(counts):
        message = f"This certificate is withdrawn, because {_DOMINANT}. Certify again."
        new |= {"status": "withdrawn", "withdrawn_because": _DOMINANT, "message": message}
    return new
