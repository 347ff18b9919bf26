"""What a task's data says of itself: suspect rows, missing labels, and a text's neighbours."""

import asyncio
import importlib
from dataclasses import replace

import numpy as np

from bicameral.decision.options import spelled_out
from bicameral.errors import Conflict
from bicameral.schemas.data import Cluster, Clusters, Neighbour, Suspect, Suspects
from bicameral.schemas.label_sets import shown_label
from bicameral.tasks.classifiers.protocol import Vector
from bicameral.tasks.registry import listing, pool
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import row_queries
from bicameral.tasks.store.queries import chunks
from bicameral.tasks.text import plain_text

NEIGHBOURS = 5
CLUSTERED_TEXTS = 10_000
_CLUSTERED_CHARACTERS = 2_000_000
_EXAMPLES = 10


async def suspects(state: State, name: str, limit: int) -> Suspects:
    task = await state.task(name)
    found, total, unjudged = await state.run(row_queries.suspects, task.id, limit)
    rows = zip(await state.run(listing.shown, task, "rows", found), found, strict=True)
    own = [Suspect(**dict(row), label_probability=one["label_probability"]) for row, one in rows]
    return Suspects(rows=own, suspects=total, unjudged=unjudged)


async def clusters(state: State, name: str, limit: int) -> Clusters:
    task = await state.task(name)
    rows = await state.run(row_queries.page_of_rows, task.id)
    left_out = await asyncio.to_thread(lambda: {plain_text(row["state"]) for row in rows})
    texts = await pool.read(state, task, left_out, CLUSTERED_TEXTS, _CLUSTERED_CHARACTERS)
    if not texts:
        raise Conflict(f"{name} has no unlabelled texts; add some, or turn its log on", "task")
    labels = Labels(task.settings, dict.fromkeys(row["label"] for row in rows))
    known = [(row["state"], row["label"]) for row in rows[:: 1 + len(rows) // CLUSTERED_TEXTS]]
    known += [(spelled_out(option), labels.joined([option])) for option in labels.options]
    known += [(text, labels.joined([own])) for own, text in task.settings.descriptions.items()]
    resources = state.resources(task, lambda stage, done: None)
    vectors = await resources.embeddings([*texts, *(text for text, _ in known)])
    # It imports SciPy, which most starts do not need.
    module = await asyncio.to_thread(importlib.import_module, "bicameral.tasks.fitting.clusters")
    parts = [labels.parts(label) or ("",) for _, label in known]
    found = await resources.compute(
        module.missing_labels, vectors[: len(texts)], vectors[len(texts) :], parts, limit
    )
    return Clusters(
        texts=len(texts),
        clusters=[
            Cluster(
                size=len(one.members),
                examples=[texts[index] for index in one.members[:_EXAMPLES]],
                nearest_label=one.nearest_label or None,
            )
            for one in found
        ],
    )


async def neighbours(state: State, name: str, encoder: str, vector: Vector) -> list[Neighbour]:
    """`vector` is the text's embedding by that encoder. It is not stored."""
    task = await state.task(name)
    resources = replace(state.resources(task, lambda stage, done: None), encoder_name=encoder)
    rows = await state.run(row_queries.page_of_rows, task.id)
    if not (rows and vector.any()):
        return []
    parts = [
        await resources.embeddings([r["state"] for r in some]) @ vector for some in chunks(rows)
    ]
    similarities, is_multilabel = np.concatenate(parts), task.settings.is_multilabel
    return [
        Neighbour(
            id=rows[index]["id"],
            state=rows[index]["state"],
            label=shown_label(rows[index]["label"], is_multilabel),
            similarity=min(1, float(similarities[index])),
        )
        for index in np.argsort(-similarities, kind="stable")[:NEIGHBOURS]
    ]
