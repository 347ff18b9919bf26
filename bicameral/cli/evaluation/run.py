"""Asks a running server about labelled rows, and collects its probabilities."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bicameral.cli.batches import Batches
from bicameral.cli.evaluation.thresholds import Thoughts
from bicameral.client import AsyncClient, Decision
from bicameral.data.questions import RowQuery
from bicameral.data.rows import Row
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BicameralError, Unavailable
from bicameral.tasks.fitting.metrics import Floats


@dataclass(frozen=True)
class Run:
    system1: Floats
    thoughts: Thoughts | None
    seconds: Floats
    task: str | None
    out_of_scope: Floats
    """Zeros where no task answered."""
    rows: Sequence[Row]
    fitted: Sequence[bool]
    """Whether the task was fitted to each row."""
    label_mass: Sequence[float] = ()
    """Empty unless a stock model answered."""
    stages: Sequence[str | None] = ()
    """The one that answered each row. Empty unless the task has stages."""
    when_reversed: Floats | None = None
    """System 1 for the options shown in reverse, put back in the order of `system1`."""


async def run(
    client: AsyncClient,
    query: RowQuery,
    rows: Sequence[Row],
    fields: dict[str, Any],
    batches: Batches,
    advance: Callable[[int], None],
) -> Run:
    """With `thinking: on` among the fields, every row thinks, and any threshold can be replayed."""

    shared = (
        query.shared
        | fields
        | {"debug": True, "task_version": batches.task_version, "log_decision": False}
    )
    slots = asyncio.Semaphore(batches.in_flight)

    async def ask(some: Sequence[Row]) -> list[Decision]:
        async with slots:
            results = await client.decide_batch(map(query.item, some), **shared)
        for row, result in zip(some, results, strict=True):
            if isinstance(result, BicameralError):
                raise result if isinstance(result, Unavailable) else row.fault(str(result))
            if (skipped := result.stage_skipped) and skipped.reason == "stage_unavailable":
                raise Unavailable(f"the {skipped.stage} stage did not answer: {skipped.message}")
        advance(len(some))
        return [result for result in results if isinstance(result, Decision)]

    # The first goes alone, to put the shared prefix in the cache.
    rest = (rows[start : start + batches.size] for start in range(1, len(rows), batches.size))
    replies = await ask(rows[:1])
    replies += [reply for some in await fan_out(map(ask, rest)) for reply in some]
    seconds, task = np.array([reply.elapsed_seconds for reply in replies]), replies[0].task
    masses = [reply.label_mass for reply in replies if reply.label_mass is not None]
    out_of_scope = np.array([1 if r.stage_skipped else r.out_of_scope or 0 for r in replies])
    about = seconds, task, out_of_scope, rows, [bool(reply.fitted) for reply in replies], masses
    if fields["thinking"] != "on":
        stages = [reply.stage for reply in replies] if replies[0].stages else []
        return Run(np.array([reply.probabilities for reply in replies]), None, *about, stages)
    thoughts = [reply.thinking or {} for reply in replies]
    keys = ("system1", "system2", "think_tokens")
    system1, system2, tokens = (np.array([one[key] for one in thoughts]) for key in keys)
    return Run(system1, Thoughts(system2, tokens), *about)
