"""Erases texts: all of a subject's, all that contain some words, or one row's."""

from collections.abc import Callable

import sqlalchemy as sa

from bicameral.schemas.data import Erased, EraseRequest
from bicameral.tasks.forgetting import shown_texts
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.removal import remove
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import erasure_queries, job_queries, queries, row_queries
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.store.schema import subjects
from bicameral.tasks.text import containing
from bicameral.tasks.version import TaskVersion


async def erase(state: State, jobs: Jobs, asked: EraseRequest) -> Erased:
    if not state.database.exists:
        return Erased(dry_run=asked.dry_run)
    has_words = containing(asked.contains) if asked.contains else lambda text: False
    async with state.changing():
        tasks = await state.run(queries.all_tasks)
        if asked.subject:
            found = await state.run(erasure_queries.of_subject, asked.subject)
        else:
            found = await state.run(erasure_queries.matching, has_words)
            found |= await state.run(_in_prompts, has_words)

        def matches(text: str, subject: str | None = None) -> bool:
            return text in found or has_words(text) or bool(subject and subject == asked.subject)

        def delete(db: sa.Connection) -> tuple[dict[str, int], set[str]]:
            db.execute(subjects.delete().where(subjects.c.subject == (asked.subject or "")))
            return erasure_queries.delete(db, found, None), found

        if not asked.dry_run:
            state.keep_out_of_log(lambda entry: matches(entry["state"], entry.get("subject")))
            await _cancel_uploads(state, jobs, tasks, matches)
        removal = await remove(state, jobs, tasks, delete, dry_run=asked.dry_run)
        if not asked.dry_run:
            await state.database.compact_if_due()
    counts = {"distinct_texts": len(found), **removal.result}
    return Erased(dry_run=asked.dry_run, versions=removal.versions, **counts)


async def erase_row(state: State, jobs: Jobs, name: str, row: int) -> None:
    """From this task alone, since the others have their own reasons to keep the text."""
    async with state.changing():
        task = await state.task(name)
        text = (await state.run(row_queries.find, task.id, row))["state"]
        state.keep_out_of_log(lambda entry: (entry["task_id"], entry["state"]) == (task.id, text))
        await remove(
            state, jobs, [task], lambda db: (erasure_queries.delete(db, [text], task.id), [text])
        )


def _in_prompts(db: sa.Connection, matches: Callable[[str], bool]) -> set[str]:
    """A version that was pushed may quote rows that no table has."""
    documents = (TaskVersion(document) for document in queries.all_documents(db))
    return {text for version in documents for text in shown_texts(version) if matches(text)}


async def _cancel_uploads(
    state: State, jobs: Jobs, tasks: list[StoredTask], matches: Callable[[str, str | None], bool]
) -> None:
    """A certification stores its rows only at its end, and would bring the texts back."""
    for task in tasks:
        asked: dict[int, Json] = await state.run(job_queries.saved_of, task.id)
        asked |= {j.record.id: j.request for j in jobs.running(task) if isinstance(j.request, dict)}
        for job, own in asked.items():
            pairs = (
                [(text, None) for text, _ in own["rows"]]
                if isinstance(own.get("rows"), list)
                else []
            )
            if any(matches(*pair) for pair in (*pairs, *own.get("subjects", ()))):
                await jobs.cancel(task, job)
