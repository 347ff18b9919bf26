"""What each upload did, so that it can be undone. Each runs in a transaction."""

import time
from collections.abc import Callable, Mapping
from typing import Literal

import sqlalchemy as sa

from bicameral.errors import NotFound
from bicameral.schemas.data import Import, Undone
from bicameral.tasks.store.queries import chunks
from bicameral.tasks.store.schema import imports, metadata

Target = Literal["rows", "test_rows", "texts"]
Changes = Mapping[int, tuple[str | None, str]]
"""By id, each row's label before and after. None is no row, and a text's label is empty."""

KEPT = 10


def record(db: sa.Connection, task: int, target: Target, file: str | None, changes: Changes) -> int:
    """Gives its id. The same upload again, as in a retry, gets that of the first."""
    own, stored = imports.c.task_id == task, {str(id): pair for id, pair in changes.items()}
    added = sum(before is None for before, _ in changes.values())
    changed = sum(before != after for before, after in changes.values())
    newest = sa.select(imports.c.id).where(own).order_by(imports.c.id.desc())
    if not changed:
        last = db.execute(newest.add_columns(imports.c.target, imports.c.changes).limit(1)).first()
        if last and (last.target, last.changes.keys()) == (target, stored.keys()):
            return int(last.id)
    db.execute(imports.delete().where(own, imports.c.id.not_in(newest.limit(KEPT - 1))))
    about = {"target": target, "file": file, "added": added, "relabelled": changed - added}
    insertion = imports.insert().values(task_id=task, created=time.time(), changes=stored, **about)
    return int(db.execute(insertion.returning(imports.c.id)).scalar_one())


def listed(db: sa.Connection, task: int) -> list[Import]:
    query = sa.select(*imports.c[tuple(Import.model_fields)]).where(imports.c.task_id == task)
    return [Import(**row) for row in db.execute(query.order_by(imports.c.id)).mappings()]


def undo(db: sa.Connection, task: int, number: int) -> tuple[Undone, list[str]]:
    """A row stays as it is if anything has set it since. Gives the texts that went, too."""
    query = sa.select(imports).where(imports.c.task_id == task, imports.c.id >= number)
    found = db.execute(query.order_by(imports.c.id)).all()
    if not found or found[0].id != number:
        raise NotFound(f"the task has no upload {number}; the latest {KEPT} can be undone", "id")
    target, changes, kept = found[0].target, dict(found[0].changes), 0
    for later in (one for one in found[1:] if one.target == target):
        # It takes these over, so that undoing it too leaves what was there before both.
        for id in changes.keys() & later.changes.keys():
            before, after = changes.pop(id)
            kept += before != after
            if later.changes[id][0] == after:
                later.changes[id][0] = before
        db.execute(imports.update().where(imports.c.id == later.id).values(changes=later.changes))
    db.execute(imports.delete().where(imports.c.id == number))

    table, deleted, restored = metadata.tables[target], {}, []
    for ids in chunks([int(id) for id, (before, after) in changes.items() if before != after]):
        for row in db.execute(sa.select(table).where(table.c.id.in_(ids))).mappings():
            before, after = changes[str(row["id"])]
            if row.get("label", "") != after or row.get("checked"):
                kept += 1
            elif before is None:
                deleted[row["id"]] = row["state"]
            else:
                restored.append({"row": row["id"], "label": before})
    for ids in chunks(list(deleted)):
        db.execute(table.delete().where(table.c.id.in_(ids)))
    if restored:
        db.execute(table.update().where(table.c.id == sa.bindparam("row")), restored)
    reply = Undone(target=target, deleted=len(deleted), restored=len(restored), kept=kept)
    return reply, list(deleted.values())


def relabel(db: sa.Connection, task: int, change: Callable[[str], str]) -> None:
    labelled = sa.select(imports).where(imports.c.task_id == task, imports.c.target != "texts")
    for one in db.execute(labelled).all():
        changes = {id: [own and change(own) for own in pair] for id, pair in one.changes.items()}
        db.execute(imports.update().where(imports.c.id == one.id).values(changes=changes))
