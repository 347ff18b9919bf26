"""What is read and written about test rows and certificates. Each runs in a transaction."""

from collections.abc import Sequence

import sqlalchemy as sa

from bicameral.errors import NotFound, TooLarge
from bicameral.schemas.promise import Certificate
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.certify.evidence import HeldRow, merged
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import erasure_queries, import_queries
from bicameral.tasks.store.schema import certificates, test_rows
from bicameral.tasks.text import text_key

Attempt = tuple[int, int, int, int]
"""A certificate's task, version, attempt and revision."""


def held_rows(db: sa.Connection, task: int) -> list[HeldRow]:
    query = sa.select(*test_rows.c[HeldRow._fields]).order_by(test_rows.c.id)
    found = db.execute(query.where(test_rows.c.task_id == task))
    return [HeldRow(*row) for row in found]


def count_test_rows(db: sa.Connection, task: int) -> int:
    return db.execute(sa.select(sa.func.count()).where(test_rows.c.task_id == task)).scalar_one()


def add_test_rows(
    db: sa.Connection, task: int, uploaded: Sequence[HeldRow], upload: Upload
) -> dict[str, int]:
    """`uploaded` are the upload's rows."""
    stored = held_rows(db, task)
    after = merged(stored, uploaded)
    check_test_size(after)
    changed = [
        {"row": new.id, "label": new.label}
        for old, new in zip(stored, after, strict=False)
        if old != new
    ]
    added = [
        {"task_id": task, "text_key": text_key(row.state), **row._asdict()}
        for row in after[len(stored) :]
    ]
    for values in added:
        del values["id"]
    if added:
        db.execute(test_rows.insert(), added)
    if changed:
        db.execute(test_rows.update().where(test_rows.c.id == sa.bindparam("row")), changed)
    unchanged = len(uploaded) - len(added) - len(changed)
    counts = {"added": len(added), "relabelled": len(changed), "unchanged": unchanged}
    before, sent = {row.id: row.label for row in stored}, {row.state for row in uploaded}
    own = (row for row in held_rows(db, task) if row.state in sent)
    changes = {row.id or 0: (before.get(row.id), row.label) for row in own}
    erasure_queries.link(db, upload.subjects)
    number = import_queries.record(db, task, "test_rows", upload.file_name, changes)
    return counts | {"rows": len(after), "import": number}


def check_test_size(rows: Sequence[HeldRow]) -> None:
    if len(rows) > MAX_ROWS:
        problem = f"the test set would have {len(rows)} rows, over the limit of {MAX_ROWS}"
        raise TooLarge(problem, "rows")


def delete_test_rows(db: sa.Connection, task: int, row: int | None) -> list[str]:
    """One row, or with None all of them. Returns their texts."""
    deletion = test_rows.delete().where(test_rows.c.task_id == task)
    deletion = deletion if row is None else deletion.where(test_rows.c.id == row)
    deleted = list(db.scalars(deletion.returning(test_rows.c.state)))
    if row is not None and not deleted:
        raise NotFound(f"the test set has no row {row}", "id")
    return deleted


def attempts(db: sa.Connection) -> list[Attempt]:
    """Of every task, the oldest first."""
    keys = certificates.c["task_id", "version", "attempt", "revision"]
    return [tuple(one) for one in db.execute(sa.select(*keys).order_by(certificates.c.attempt))]


def load_certificate(db: sa.Connection, attempt: Attempt) -> Certificate:
    query = sa.select(certificates.c.document).where(_is_attempt(*attempt[:3]))
    return Certificate.model_validate(db.execute(query).scalar_one())


def save_certificates(
    db: sa.Connection,
    task: int,
    version: int,
    before: Sequence[Certificate],
    after: Sequence[Certificate],
) -> None:
    """Writes the difference between two lists of all the version's certificates."""
    for attempt, certificate in enumerate(after, 1):
        values = {"document": certificate.model_dump(mode="json")}
        if attempt > len(before):
            key = {"task_id": task, "version": version, "attempt": attempt}
            db.execute(certificates.insert().values(**key, **values))
        elif certificate != before[attempt - 1]:
            own = _is_attempt(task, version, attempt)
            db.execute(
                certificates.update()
                .where(own)
                .values(**values, revision=certificates.c.revision + 1)
            )


def _is_attempt(task: int, version: int, attempt: int) -> sa.ColumnElement[bool]:
    of_version = (certificates.c.task_id == task) & (certificates.c.version == version)
    return of_version & (certificates.c.attempt == attempt)
