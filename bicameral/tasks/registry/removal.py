"""Every way in which a text leaves a task. It leaves the versions too, and the database's file."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import sqlalchemy as sa

from bicameral.errors import Conflict, Unavailable
from bicameral.schemas.data import ChangedVersion
from bicameral.tasks.catalog import encoder_for
from bicameral.tasks.classifiers.protocol import EncodedText
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.forgetting import Forgotten, Traces, forget
from bicameral.tasks.registry.certify import certify_new_version
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import erasure_queries, promise_queries, queries, version_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.text import text_key
from bicameral.tasks.version import TaskVersion

T = TypeVar("T")
Deletion = Callable[[sa.Connection], tuple[T, Iterable[str]]]
"""Gives its result, and the texts that it has deleted."""

_ENCODER_SECONDS = 60
_VOIDED = "rows that its answers depend on were deleted"


@dataclass(frozen=True)
class Removal(Generic[T]):
    result: T
    versions: list[ChangedVersion]


async def remove(
    state: State,
    jobs: Jobs,
    tasks: Sequence[StoredTask],
    deletion: Deletion[T],
    *,
    dry_run: bool = False,
) -> Removal[T]:
    """Runs the deletion and changes the tasks' versions, all or nothing. Hold the registry's lock.

    A text that a task still has as a row or an unlabelled text stays in its versions.
    """

    def rehearse(db: sa.Connection) -> tuple[T, list[bytes], list[list[str]]]:
        with db.begin_nested() as trial:
            result, deleted = deletion(db)
            deleted = set(deleted)
            gone = [erasure_queries.no_longer_learnt(db, task.id, deleted) for task in tasks]
            trial.rollback()
        return result, list(map(text_key, deleted)), gone

    result, keys, gone = await state.database.free(rehearse)
    named, changed = [], dict[tuple[int, int], Forgotten]()
    for task, texts in zip(tasks, gone, strict=True):
        traces, stored = Traces(texts), await state.run(queries.stored_versions, task.id)
        for one in (one for one in stored[task.id] if one.digest and texts):
            (version,) = await state.run(queries.load_versions, [one.digest or ""])
            if not await asyncio.to_thread(traces.are_in, version):
                continue
            named.append(
                ChangedVersion(task=task.name, version=one.number, live=one.number == task.live)
            )
            if not dry_run:
                resources = state.resources(task, lambda stage, done: None)
                changed[task.id, one.number] = await forgotten(state, resources, version, traces)
    if dry_run:
        return Removal(result, named)

    def save(db: sa.Connection) -> T:
        result, _ = deletion(db)
        queries.sweep_features(db, keys)
        for task in tasks:
            for (_, number), one in (pair for pair in changed.items() if pair[0][0] == task.id):
                version_queries.replace_files(db, task.id, number, one.version)
                if one.voids_certificates:
                    before = state.certificates(task, number)
                    after = [certificate.withdrawn(_VOIDED) for certificate in before]
                    promise_queries.save_certificates(db, task.id, number, before, after)
        return result

    for task, texts in zip(tasks, gone, strict=True):
        state.note_removed(task, texts)
    result = await state.database.free(save)
    for task in tasks:
        voided = {n for (id, n), one in changed.items() if id == task.id and one.voids_certificates}
        await _certify_again(state, jobs, task, voided)
    if keys:
        with suppress(Unavailable):  # With no room for that, the deletion still stands.
            await state.database.compact()
    return Removal(result, named)


async def forgotten(
    state: State, resources: Resources, version: TaskVersion, traces: Traces
) -> Forgotten:
    texts, encoded = await resources.compute(traces.embedded_in, version), []
    if texts and (width := version.classifier.embedding_width):
        # The stored ones too, since the encoder may have changed after the fit.
        stored = await state.run(erasure_queries.vectors, texts, 4 * width)
        encoded = [EncodedText(text, np.frombuffer(vector, "<f4")) for text, vector in stored]
        if encoder_for(state.config, version.task):
            try:
                async with asyncio.timeout(_ENCODER_SECONDS):
                    vectors = await resources.for_version(version.task).embeddings(texts)
            except TimeoutError:
                raise Unavailable("the encoder does not answer, so nothing was deleted") from None
            encoded += map(EncodedText, texts, vectors) if vectors.shape[1] == width else ()
        if {one.text for one in encoded} != set(texts):
            problem = f"a version holds embeddings by {version.task.model}, which the config lacks"
            raise Conflict(f"{problem}; delete that version, or put the encoder back", "task")
    return await resources.compute(forget, version, traces, encoded)


async def _certify_again(state: State, jobs: Jobs, task: StoredTask, voided: set[int]) -> None:
    for number in voided:
        await jobs.cancel_of_version(task, number)
    if task.live in voided and state.standing(task, task.live):
        await state.reload()
        await jobs.start(task, "certify", task.live, partial(certify_new_version, state))
