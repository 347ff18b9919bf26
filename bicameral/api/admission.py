"""Bounds the work in flight for each model, and refuses the excess at once.

Reads, thoughts and replies each have a lane, so that none of them can crowd out another.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from bicameral.api.graph import Graph
from bicameral.config import MEBIBYTE, Config, ModelConfig
from bicameral.decision.pipeline import Decision, decide
from bicameral.decision.strategies import GROUP_SIZE, SHUFFLES
from bicameral.decision.types import Image, Intuition, ModelInfo, Question, Reflection, Thinking
from bicameral.errors import Overloaded
from bicameral.steering.settings import SteeringRequest
from bicameral.wire import HttpRequest, ReplyPart

Lane = Literal["reads", "thoughts", "replies"]
_OPTIONS_PER_BRANCH = 8
"""About how often the trie of option names branches."""


def lane_sizes(model: ModelConfig, batch_size: int) -> dict[Lane, int]:
    """For one Engine replica, whose engine runs `batch_size` requests at once."""
    running: dict[Lane, int] = {
        "reads": batch_size,
        "thoughts": model.thoughts_within(batch_size),
        "replies": batch_size,
    }
    return {lane: math.ceil(model.queue_factor * size) for lane, size in running.items()}


def expected_passes(info: ModelInfo, question: Question) -> int:
    if question.task and info.tasks[question.task].method == "head":
        return 1
    count, adaptation = len(question.options), info.adaptation(question)
    prompts = 1 + SHUFFLES if adaptation == "permute" else 1
    if adaptation == "tournament" and count > GROUP_SIZE:
        prompts, count = math.ceil(count / GROUP_SIZE) + 1, GROUP_SIZE
    names = not info.trained and (question.readout or info.readout) == "names"
    return prompts * (1 + count // _OPTIONS_PER_BRANCH if names else 1)


def _bulk(question: Question) -> int:
    """Each pass carries a copy of the state, so each mebibyte of it counts as a pass more."""
    parts = [*question.state, *(part for example in question.examples for part in example.state)]
    return 1 + sum(len(p.data if isinstance(p, Image) else p) for p in parts) // MEBIBYTE


class Admission:
    def __init__(self, config: Config, graph: Graph) -> None:
        self._config = config
        self._graph = graph
        self._loads: Counter[tuple[str, Lane]] = Counter()

    def caller(self) -> "Caller":
        return Caller(self._config, self._graph, self._loads)


@dataclass
class _Share:
    """What one request has of one lane."""

    admitted: bool = False
    held: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)


class Caller:
    """One request's use of the graph.

    Only its first call into a lane can be refused. Later ones wait for its own earlier ones, and
    it never holds more than half a lane, so a request of any size ends, and lets others pass.
    """

    def __init__(self, config: Config, graph: Graph, loads: Counter[tuple[str, Lane]]) -> None:
        self._config = config
        self._graph = graph
        self._loads = loads
        self._shares: dict[tuple[str, Lane], _Share] = {}
        self._infos: dict[str, ModelInfo] = {}

    async def decide(
        self, model: ModelConfig, question: Question, thinking: Thinking, steering: SteeringRequest
    ) -> Decision:
        started = time.perf_counter()
        decision = await decide(self, model, question, thinking, steering)
        self._graph.meter.decided(model.name, question, decision, time.perf_counter() - started)
        return decision

    async def relay(
        self, model: ModelConfig, request: HttpRequest, sequences: int
    ) -> AsyncGenerator[ReplyPart, None]:
        async with (
            self._holding(model.name, "replies", sequences + len(request.body) // MEBIBYTE),
            aclosing(self._graph.relay(model.name, request)) as reply,
        ):
            async for part in reply:
                yield part

    async def info(self, model: str) -> ModelInfo:
        if model not in self._infos:
            # It waits for a model that is loading, and so must count.
            async with self._holding(model, "reads", 1):
                self._infos[model] = await self._graph.info(model)
            self._shares.pop((model, "reads"), None)
        return self._infos[model]

    async def intuit(self, model: str, question: Question) -> Intuition:
        passes = expected_passes(await self.info(model), question)
        async with self._holding(model, "reads", passes * _bulk(question)):
            return await self._graph.intuit(model, question)

    async def reflect(self, model: str, question: Question, thinking: Thinking) -> Reflection:
        async with self._holding(model, "thoughts", _bulk(question)):
            return await self._graph.reflect(model, question, thinking)

    @asynccontextmanager
    async def _holding(self, model: str, lane: Lane, cost: int) -> AsyncIterator[None]:
        key, limit = (model, lane), await self._limit(model, lane)
        share, most = self._shares.setdefault(key, _Share()), math.ceil(limit / 2)
        cost = min(cost, most)
        async with share.turn:
            if not share.admitted and self._loads[key] + cost > limit:
                self._graph.meter.refused(model, lane)
                raise Overloaded(f"{model} has its limit of {limit} {lane} in flight; try again")
            share.admitted = True
            while share.held and (share.held + cost > most or self._loads[key] + cost > limit):
                share.freed.clear()
                await share.freed.wait()
            share.held += cost
            self._loads[key] += cost
        try:
            yield
        finally:
            share.held -= cost
            self._loads[key] -= cost
            share.freed.set()

    async def _limit(self, model: str, lane: Lane) -> int:
        """This Router's part of what the model's running replicas can take."""
        census = await self._graph.census(model)
        part = max(1, census.engines[model].running) / max(1, census.router.running)
        settings = self._config.find_model(model)
        batch_size = census.batch_sizes.get(model, settings.batch_size)
        return math.ceil(lane_sizes(settings, batch_size)[lane] * part)
