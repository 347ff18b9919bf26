"""Finds texts, by their subjects or their words, and deletes them. Each runs in a transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from bicameral.tasks.store.queries import TEXT_TABLES, all_tasks, chunks, drop_traces_of
from bicameral.tasks.store.schema import decisions, features, rows, subjects, texts
from bicameral.tasks.text import text_key

ERASED_KEY = text_key("")
"""That of a wrong audit whose text is gone. It stays, or erasing would flatter the version."""
_READ_AT_ONCE = 1000
_IS_ANSWERED_AUDIT = sa.and_(
    decisions.c.audit,
    decisions.c.version > 0,
    decisions.c.skipped | decisions.c.label.is_not(None),
)


def link(db: sa.Connection, pairs: Iterable[tuple[str, str]]) -> None:
    """Notes each text's subject. The note lasts as long as some table has the text."""
    given = {(text_key(text), subject) for text, subject in pairs}
    known = subjects_of(db, list({key for key, _ in given}))
    if new := [{"text_key": key, "subject": s} for key, s in given if s not in known[key]]:
        db.execute(subjects.insert(), new)


def subjects_of(db: sa.Connection, keys: Sequence[bytes]) -> dict[bytes, list[str]]:
    found, query = defaultdict(list), sa.select(subjects).order_by(subjects.c.subject)
    for some in chunks(keys):
        for row in db.execute(query.where(subjects.c.text_key.in_(some))):
            found[row.text_key].append(row.subject)
    return found


def of_subject(db: sa.Connection, subject: str) -> set[str]:
    keys = sa.select(subjects.c.text_key).where(subjects.c.subject == subject)
    queries = (sa.select(one.c.state).where(one.c.text_key.in_(keys)) for one in TEXT_TABLES)
    return {text for query in queries for text in db.scalars(query)}


def matching(db: sa.Connection, matches: Callable[[str], bool]) -> set[str]:
    """In Python, since texts are stored as JSON, and the databases fold case differently."""
    queries = (sa.select(table.c.state) for table in TEXT_TABLES)
    streams = (db.scalars(query.execution_options(yield_per=_READ_AT_ONCE)) for query in queries)
    return {text for stream in streams for text in stream if matches(text)}


def delete(db: sa.Connection, erased: Iterable[str], task: int | None) -> dict[str, int]:
    """From one task or from all. Counts what went from each table."""
    keys, counts = list(map(text_key, erased)), {table.name: 0 for table in TEXT_TABLES}
    tasks = {one.id: one for one in all_tasks(db, id=task)}
    for some in chunks(keys):
        own = decisions.c.text_key.in_(some), decisions.c.task_id == task if task else sa.true()
        answers = sa.select(*decisions.c["id", "task_id", "version", "label", "choice"])
        wrong = [
            audit.id
            for audit in db.execute(answers.where(*own, _IS_ANSWERED_AUDIT))
            if audit.label != tasks[audit.task_id].renames_since(audit.version).today(audit.choice)
        ]
        for ids in chunks(wrong):
            blank = decisions.update().values(state="", text_key=ERASED_KEY)
            counts[decisions.name] += db.execute(blank.where(decisions.c.id.in_(ids))).rowcount
        for table in TEXT_TABLES:
            deletion = table.delete().where(table.c.text_key.in_(some))
            deletion = deletion.where(table.c.task_id == task) if task else deletion
            counts[table.name] += db.execute(deletion).rowcount
    drop_traces_of(db, keys)
    return counts


def no_longer_learnt(db: sa.Connection, task: int, removed: Iterable[str]) -> list[str]:
    """Those that are not among its rows or texts. The log expires, and so can keep none."""
    left = {text_key(text): text for text in removed}
    for table in (rows, texts):
        own = sa.select(table.c.text_key).where(table.c.task_id == task)
        for some in chunks(list(left)):
            for key in set(db.scalars(own.where(table.c.text_key.in_(some)))):
                del left[key]
    return list(left.values())


def vectors(db: sa.Connection, wanted: Sequence[str], size: int) -> list[tuple[str, bytes]]:
    """The stored features of these texts that have so many bytes, from any encoder."""
    by_key = {text_key(text): text for text in wanted}
    query = sa.select(features).where(sa.func.length(features.c.vector) == size)
    found = (db.execute(query.where(features.c.text_key.in_(s))) for s in chunks(list(by_key)))
    return [(by_key[row.text_key], row.vector) for some in found for row in some]
