"""The registry's side of a task's unlabelled texts, and of the audits that a sample gives."""

import asyncio
import hashlib
import random
from collections.abc import Container, Sequence

import sqlalchemy as sa

from bicameral.schemas.settings import MAX_TEXTS
from bicameral.schemas.tasks import TextsAdded
from bicameral.tasks.log import sampled_id
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import (
    erasure_queries,
    import_queries,
    log_queries,
    row_queries,
    text_queries,
)
from bicameral.tasks.store.queries import StoredTask, chunks
from bicameral.tasks.text import plain_text, text_key

MAX_CHARACTERS = 50_000_000
"""A fit takes a random part of a pool that has more."""


async def add(state: State, name: str, upload: Upload, is_sample: bool) -> TextsAdded:
    """All or nothing. The same sample again gives the same audits, so a retry is harmless."""
    states = [row.state for row in upload.rows]
    keys = await asyncio.to_thread(list, map(text_key, states))
    async with state.lock:
        task = await state.task(name)

        def store(db: sa.Connection) -> TextsAdded:
            changes = text_queries.add(db, task.id, dict(zip(keys, states, strict=True)))
            added = sum(before is None for before, _ in changes.values())
            erasure_queries.link(db, upload.subjects)
            number = import_queries.record(db, task.id, "texts", upload.file_name, changes)
            drawn = _drawn(task, keys) if is_sample else {}
            rows = row_queries.texts_by_key(db, task.id, (keys[index] for index in drawn.values()))
            audits = [(id, states[index], keys[index] in rows) for id, index in drawn.items()]
            return TextsAdded(
                added=added,
                repeated=len(states) - added,
                audits=log_queries.add_sampled(db, task, audits),
                texts=text_queries.count(db, task.id),
                **upload.report | {"import": number},
            )

        return await state.run(store)


def _drawn(task: StoredTask, keys: Sequence[bytes]) -> dict[str, int]:
    """Each audit's id and its place in the upload, shuffled, since a file may be sorted."""
    seed = hashlib.sha256(b"".join([str(task.id).encode(), *keys])).digest()
    order = random.Random(seed).sample(range(len(keys)), len(keys))
    drawn = order[: round(task.settings.audit_rate * len(keys))]
    return {sampled_id(seed + str(index).encode()): index for index in drawn}


async def read(
    state: State,
    task: StoredTask,
    left_out: Container[str],
    max_texts: int = MAX_TEXTS,
    max_characters: int = MAX_CHARACTERS,
) -> list[str]:
    """The uploaded and the logged texts in a random order, without those plain texts."""
    found: list[str] = []
    characters = 0

    def usable(db: sa.Connection, keys: Sequence[bytes]) -> list[str]:
        return [t for t in text_queries.states(db, task.id, keys) if plain_text(t) not in left_out]

    # In several transactions, so that others get a turn.
    for keys in chunks(await state.run(text_queries.pool_keys, task)):
        some = await state.run(usable, keys)
        found += some
        characters += sum(map(len, some))
        if characters > max_characters or len(found) >= max_texts:
            break
    return found[:max_texts]
