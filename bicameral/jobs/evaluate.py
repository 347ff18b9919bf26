"""Asks a running server about labelled rows, and collects its probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bicameral.data.questions import RowQuery
from bicameral.data.tables import Row
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BadRequest
from bicameral.jobs.client import Client
from bicameral.training.metrics import Floats
from bicameral.training.thresholds import Thoughts


@dataclass(frozen=True)
class Run:
    system1: Floats
    thoughts: Thoughts | None
    seconds: Floats
    task: str | None


async def run(
    client: Client,
    query: RowQuery,
    rows: Sequence[Row],
    fields: dict[str, Any],
    advance: Callable[[], None],
) -> Run:
    """With `thinking: on` among the fields, every row thinks, and any threshold can be replayed."""

    async def ask(row: Row) -> dict[str, Any]:
        try:
            reply = await client.post("/v1/decide", {**query.body(row), **fields, "debug": True})
        except BadRequest as error:
            raise row.fault(str(error)) from None
        advance()
        return reply

    replies = [await ask(rows[0]), *await fan_out(map(ask, rows[1:]))]
    seconds = np.array([reply["elapsed_seconds"] for reply in replies])
    task = replies[0].get("task")
    if fields["thinking"] == "off":
        return Run(np.array([reply["probabilities"] for reply in replies]), None, seconds, task)
    system1, system2, tokens = (
        np.array([reply["thinking"][key] for reply in replies])
        for key in ("system1", "system2", "think_tokens")
    )
    return Run(system1, Thoughts(system2, tokens), seconds, task)
