"""Admission control: limits the work in flight for each model, and refuses the rest with 429.

Reads, thoughts and chat replies have separate queues, so that one kind cannot block another.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from bicameral.api.graph import Graph
from bicameral.chat.http import HttpRequest, Reply
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import MEBIBYTE
from bicameral.decision.pipeline import Decision, decide
from bicameral.decision.readouts import READOUTS
from bicameral.decision.strategies import GROUP_SIZE, SHUFFLES
from bicameral.decision.types import ModelInfo, Question, System1Result, System2Result, Thinking
from bicameral.errors import Overloaded
from bicameral.model.prompt import Image
from bicameral.steering.settings import SteeringRequest

QueueName = Literal["reads", "thoughts", "replies"]


def queue_sizes(model: ModelConfig, batch_size: int) -> dict[QueueName, int]:
    """For one Engine replica, whose engine runs `batch_size` requests at once."""
    running: dict[QueueName, int] = {
        "reads": batch_size,
        "thoughts": model.thoughts_within(batch_size),
        "replies": batch_size,
    }
    return {queue: math.ceil(model.queue_factor * size) for queue, size in running.items()}


def expected_passes(info: ModelInfo, question: Question) -> int:
    if question.task and info.tasks[question.task].method == "head":
        return 1
    count, adaptation = len(question.options), info.adaptation(question)
    prompts = 1 + SHUFFLES if adaptation == "permute" else 1
    if adaptation == "tournament" and count > GROUP_SIZE:
        prompts, count = math.ceil(count / GROUP_SIZE) + 1, GROUP_SIZE
    readout = READOUTS[question.readout or info.readout]
    return prompts * (1 if info.has_adapter else readout.expected_reads(count))


def _size_factor(question: Question) -> int:
    """Each read carries a copy of the state, so each MiB of state counts as one more read."""
    parts = [*question.state, *(part for example in question.examples for part in example.state)]
    return 1 + sum(len(p.data if isinstance(p, Image) else p) for p in parts) // MEBIBYTE


class Admission:
    def __init__(self, config: Config, graph: Graph) -> None:
        self._config = config
        self._graph = graph
        self._loads: Counter[tuple[str, QueueName]] = Counter()

    def context(self) -> "RequestContext":
        return RequestContext(self._config, self._graph, self._loads)


@dataclass
class _QueueUse:
    """One request's share of one queue."""

    admitted: bool = False
    held: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)


class RequestContext:
    """One request's use of the graph.

    Only its first call into a queue can be refused. Later calls wait for its earlier ones. It can
    use at most half of a queue, so a large request always finishes and cannot block small ones.
    """

    def __init__(self, config: Config, graph: Graph, loads: Counter[tuple[str, QueueName]]) -> None:
        self._config = config
        self._graph = graph
        self._loads = loads
        self._uses: dict[tuple[str, QueueName], _QueueUse] = {}
        self._infos: dict[str, ModelInfo] = {}

    async def decide(
        self,
        model: ModelConfig,
        question: Question,
        thinking: Thinking,
        steering: SteeringRequest,
    ) -> Decision:
        started = time.perf_counter()
        decision = await decide(self, model, question, thinking, steering)
        seconds = time.perf_counter() - started
        self._graph.metrics.record_decision(model.name, question, decision, seconds)
        return decision

    async def relay(self, model: ModelConfig, request: HttpRequest, sequences: int) -> Reply:
        async with (
            self._reserve(model.name, "replies", sequences + len(request.body) // MEBIBYTE),
            aclosing(self._graph.relay(model.name, request)) as reply,
        ):
            async for part in reply:
                yield part

    async def info(self, model: str) -> ModelInfo:
        if model not in self._infos:
            # This call waits while the model loads, so it takes a place in the queue.
            async with self._reserve(model, "reads", 1):
                self._infos[model] = await self._graph.info(model)
            self._uses.pop((model, "reads"), None)
        return self._infos[model]

    async def system1(self, model: str, question: Question) -> System1Result:
        passes = expected_passes(await self.info(model), question)
        async with self._reserve(model, "reads", passes * _size_factor(question)):
            return await self._graph.system1(model, question)

    async def system2(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        async with self._reserve(model, "thoughts", _size_factor(question)):
            return await self._graph.system2(model, question, thinking)

    @asynccontextmanager
    async def _reserve(self, model: str, queue: QueueName, cost: int) -> AsyncIterator[None]:
        key, limit = (model, queue), await self._limit(model, queue)
        use, max_held = self._uses.setdefault(key, _QueueUse()), math.ceil(limit / 2)
        cost = min(cost, max_held)
        async with use.turn:
            if not use.admitted and self._loads[key] + cost > limit:
                self._graph.metrics.record_refusal(model, queue)
                raise Overloaded(f"{model} has its limit of {limit} {queue} in flight; try again")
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
        replica_status = await self._graph.replica_status(model)
        part = max(1, replica_status.engines[model].running) / max(1, replica_status.router.running)
        settings = self._config.find_model(model)
        batch_size = replica_status.batch_sizes.get(model, settings.batch_size)
        return math.ceil(queue_sizes(settings, batch_size)[queue] * part)
