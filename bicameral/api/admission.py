"""Admission control: limits the work in flight for each model, and refuses the rest with 429.

Reads, thoughts, chat replies and the encoder's texts have separate queues, so that one kind cannot
block another.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from bicameral.api.graph import Graph, Service
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import MEBIBYTE
from bicameral.decision.readouts import READOUTS
from bicameral.decision.strategies import GROUP_SIZE, count_passes
from bicameral.decision.types import ModelInfo, Question
from bicameral.errors import Overloaded
from bicameral.model.prompt import Image

QueueName = Literal["reads", "thoughts", "replies", "texts"]
Loads = Counter[tuple[str, QueueName]]

TEXTS_PER_ENCODER = 4096


def queue_sizes(model: ModelConfig, batch_size: int) -> dict[QueueName, int]:
    """For one Engine replica, whose engine runs `batch_size` requests at once."""
    running: dict[QueueName, int] = {
        "reads": batch_size,
        "thoughts": model.thoughts_within(batch_size),
        "replies": batch_size,
    }
    return {queue: math.ceil(model.queue_factor * size) for queue, size in running.items()}


def expected_passes(info: ModelInfo, question: Question) -> int:
    if question.task and question.task.method == "head":
        return 1
    count, adaptation = len(question.options), info.adaptation(question)
    prompts = count_passes(adaptation, count)
    if adaptation == "tournament":
        count = min(count, GROUP_SIZE)
    readout = READOUTS[question.readout or info.readout]
    return prompts * (1 if info.has_adapter else readout.expected_reads(count))


def size_factor(question: Question) -> int:
    """Each read carries a copy of the state, so each MiB of state counts as one more read."""
    parts = [*question.state, *(part for example in question.examples for part in example.state)]
    return 1 + sum(len(p.data if isinstance(p, Image) else p) for p in parts) // MEBIBYTE


@dataclass
class _QueueUse:
    """One request's share of one queue."""

    admitted: bool = False
    held: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)


class Reservations:
    """One request's places in the queues.

    Only its first call into a queue can be refused. Later calls wait for its earlier ones. It can
    use at most half of a queue, so a large request always finishes and cannot block small ones.
    """

    def __init__(self, config: Config, graph: Graph, loads: Loads) -> None:
        self._config = config
        self._graph = graph
        self._loads = loads
        self._uses: dict[tuple[str, QueueName], _QueueUse] = {}

    def forget(self, model: str, queue: QueueName) -> None:
        """The next call into this queue can be refused again."""
        self._uses.pop((model, queue), None)

    @asynccontextmanager
    async def reserve(self, model: str, queue: QueueName, cost: int) -> AsyncIterator[None]:
        key, limit = (model, queue), await self._limit(model, queue)
        use, max_held = self._uses.setdefault(key, _QueueUse()), math.ceil(limit / 2)
        cost = min(cost, max_held)
        async with use.turn:
            if not use.admitted and self._loads[key] + cost > limit:
                self._graph.metrics.record_refusal(model, queue)
                raise Overloaded(f"{model} has its limit of {limit} {queue} in flight; try again")
            if use.admitted:
                await asyncio.sleep(0)  # Other requests get a turn between this one's calls.
            use.admitted = True
            while use.held and (use.held + cost > max_held or self._loads[key] + cost > limit):
                use.freed.clear()
                await use.freed.wait()
            use.held += cost
            self._loads[key] += cost
        try:
            yield
        finally:
            use.held -= cost
            self._loads[key] -= cost
            use.freed.set()

    async def _limit(self, model: str, queue: QueueName) -> int:
        """This Router's share of the capacity of the model's running replicas."""
        if queue == "texts":
            counts = await self._graph.replica_status(Service.ENCODER)
            encoders = max(1, counts.of(Service.ENCODER).running)
            return math.ceil(TEXTS_PER_ENCODER * encoders / max(1, counts.router.running))
        replica_status = await self._graph.replica_status(model)
        part = max(1, replica_status.engines[model].running) / max(1, replica_status.router.running)
        settings = self._config.find_model(model)
        batch_size = replica_status.batch_sizes.get(model, settings.batch_size)
        return math.ceil(queue_sizes(settings, batch_size)[queue] * part)
