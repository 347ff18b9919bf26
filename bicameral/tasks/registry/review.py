"""What a person should label next: audits, and then the closest calls of the log and the pool."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from bicameral.decision.answers import answer_of
from bicameral.errors import BicameralError, Conflict
from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.tasks import LoggedDecision, ReviewQueue
from bicameral.tasks.catalog import encoder_for, uses_model
from bicameral.tasks.classifiers.protocol import EncodedText
from bicameral.tasks.log import TEXT_ID_PREFIX
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import log_queries, text_queries
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.text import text_key

RANKED_TEXTS = 2000
"""The closest calls of the pool are sought among so many, and among others for each version."""
_RANKED_CHARACTERS = 500_000
_RANKING_SECONDS = 60
_UNANSWERED: Json = dict.fromkeys(("choice", "probability", "out_of_scope", "task_version"))


async def review(state: State, name: str, limit: int) -> ReviewQueue:
    task = await state.task(name)
    if not task.settings.log and not await state.run(text_queries.count, task.id):
        remedy = 'set its log, as in {"days": 30}, or add texts to its pool'
        raise Conflict(f"{name} keeps no log; {remedy}", "task")
    waiting = await state.run(log_queries.review, task, limit, state.stale_before(task))
    pooled = [one for one in waiting if one["task_version"] == log_queries.NO_VERSION]
    if sum(one["audit"] for one in waiting) < limit:
        start, listed = text_key(str(task.live)), {one["state"] for one in waiting}
        texts = await state.run(text_queries.to_review, task.id, start, RANKED_TEXTS)
        about = {"audit": False, "accepted": None}
        texts = [t | about | {"id": f"{TEXT_ID_PREFIX}{t['id']}"} for t in texts]
        texts = [text for text in texts if text["state"] not in listed]
        waiting, pooled = waiting + texts, pooled + texts
    for one in pooled:
        one |= _UNANSWERED | {"source": "pool", "margin": 1}
    # The queue does not depend on the encoder. Without it, the pool comes in a random order.
    with suppress(BicameralError, TimeoutError):
        async with asyncio.timeout(_RANKING_SECONDS):
            await _answer(state, task, pooled)

    def rank(one: Json) -> tuple[bool, bool, float]:
        is_old = one["task_version"] != task.live
        return (False, False, 0) if one["audit"] else (True, is_old, one["margin"])

    first = [_shown(one, task) for one in sorted(waiting, key=rank)[:limit]]
    count = await state.run(log_queries.count_waiting, task, state.stale_before(task))
    count += await state.run(text_queries.count_to_review, task.id)
    return ReviewQueue(decisions=first, waiting=max(count, len(first)))


async def _answer(state: State, task: StoredTask, items: Sequence[Json]) -> None:
    """Adds the live version's answers, if it has an encoder. Its later stages are not asked."""
    if not (task.live and items):
        return
    version = await state.ready_version(task.name, task.live)
    if uses_model(document := version.task) or not encoder_for(state.config, document):
        return
    sizes = accumulate(len(item["state"]) for item in items)
    items = [item for item, size in zip(items, sizes, strict=True) if size <= _RANKED_CHARACTERS]
    resources = state.resources(task, lambda stage, done: None).for_version(document)
    vectors = await resources.embeddings([item["state"] for item in items])
    for item, vector in zip(items, vectors, strict=True):
        found = await version.classifier.predict_proba(EncodedText(item["state"], vector))
        choice, probability, margin = answer_of(
            document.kind, document.options, found.probabilities
        )
        item |= {"choice": choice, "probability": probability, "margin": margin}
        item |= {"out_of_scope": found.out_of_scope, "task_version": task.live}
        await asyncio.sleep(0)


def _shown(item: Json, task: StoredTask) -> LoggedDecision:
    fields = {key: value for key, value in item.items() if key in LoggedDecision.model_fields}
    if item["choice"]:
        fields["choice"] = task.renames_since(item["task_version"]).today(item["choice"])
    for key in ("choice", "suggestion"):
        fields[key] = fields[key] and shown_label(fields[key], task.settings.is_multilabel)
    return LoggedDecision(**fields)
