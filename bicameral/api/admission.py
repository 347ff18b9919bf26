"""Admission control: limits the work in flight for each model, and refuses the rest with 429.

Reads, thoughts, chat replies and the encoder's texts have separate queues, so that one kind cannot
block another. A queue limits both its calls and the seconds that a new one would wait, for
the prompts ahead of it or for replies to end.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any, Literal, NoReturn

from bicameral.api.backlog import Backlog, Prefill, RecentPrefixes
from bicameral.api.generations import Generations
from bicameral.api.graph import Capacity, Graph, Service
from bicameral.config.model import ModelConfig, generating_seats
from bicameral.config.server import Config
from bicameral.errors import Overloaded

QueueName = Literal["reads", "thoughts", "replies", "texts"]

TEXTS_PER_ENCODER = 4096
_SMOOTHING = 0.1
_RECENT_SECONDS = 60
_RECENT_CALLS = 4096
_SMALL_REQUEST = 1 / 64
"""A request is small for as long as it has never wanted more than this share of a queue."""
_SMALL_ROOM = 1 / 4
"""Small requests can always have this share, even if large ones have filled the queue."""


def queue_sizes(model: ModelConfig, batch_size: int) -> dict[QueueName, int]:
    """For one Engine replica, whose engine runs `batch_size` requests at once."""
    running: dict[QueueName, int] = {
        "reads": batch_size,
        "thoughts": model.thoughts_within(batch_size),
        "replies": batch_size,
    }
    return {queue: math.ceil(model.queue_factor * size) for queue, size in running.items()}


@dataclass
class Load:
    """What all of one Router's requests hold of one queue."""

    places: int = 0
    small: int = 0
    """Those of the places that small requests hold."""
    call_seconds: float = 0.0
    """A moving average of how long a call keeps its places."""
    backlog: Backlog = field(default_factory=Backlog)
    prefixes: RecentPrefixes = field(default_factory=RecentPrefixes)
    generations: Generations = field(default_factory=Generations)
    at_once: int = 0
    """How many of its places the replicas work on together."""
    ended: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_RECENT_CALLS))
    """When each of the latest calls ended, and the seconds that it took."""

    def figures(self) -> dict[str, Any]:
        now, is_cut = time.monotonic(), len(self.ended) == _RECENT_CALLS
        recent = [seconds for end, seconds in self.ended if end > now - _RECENT_SECONDS]
        span = min(_RECENT_SECONDS, now - self.ended[0][0]) if is_cut else _RECENT_SECONDS
        return {
            "running": min(self.places, self.at_once),
            "waiting": max(0, self.places - self.at_once),
            "rate": len(recent) / span,
            "seconds": median(recent) if recent else None,
        }


Loads = defaultdict[tuple[str, QueueName], Load]


@dataclass(frozen=True)
class _Limits:
    """This Router's share of the capacity of a model's running replicas."""

    places: int
    tokens_per_second: float = 0.0
    context: int = 0
    max_wait: float = math.inf
    seats: int = 0
    """How many sequences may be generating at once."""


@dataclass
class _QueueUse:
    """One request's share of one queue."""

    admitted: bool = False
    held: int = 0
    is_small: bool = True
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)


class Reservations:
    """One request's places in the queues.

    Only its first call into a queue can be refused. Later calls wait for its earlier ones. It can
    use at most half of a queue, and so always finishes.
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
    async def reserve(
        self, model: str, queue: QueueName, cost: int, prefill: Prefill | None = None
    ) -> AsyncIterator[Callable[[bool], None]]:
        """Gives a function to call once the prompt is computed (true) or refused (false)."""
        limits, load = await self._limits(model, queue), self._loads[model, queue]
        use = self._uses.setdefault((model, queue), _QueueUse())
        max_held = math.ceil(limits.places / 2)
        backlog, sequences, cost = load.backlog, cost, min(cost, max_held)
        max_tokens = sequences * limits.context
        backlog.rated_speed = limits.tokens_per_second or backlog.rated_speed
        load.at_once = limits.seats or limits.places
        counted = prefill if limits.tokens_per_second else None
        generated = int(min(counted.max_generated, limits.context)) if counted else 0
        async with use.turn:
            tokens = min(load.prefixes.new_tokens(counted), max_tokens) if counted else 0
            if use.is_small and use.held + cost > math.ceil(_SMALL_REQUEST * limits.places):
                use.is_small, load.small = False, load.small - use.held
            if use.admitted:
                await asyncio.sleep(0)  # Other requests get a turn between this one's calls.
            else:
                self._admit(model, queue, cost, tokens, limits, use.is_small)
                if generated:
                    self._admit_generation(model, queue, sequences, limits)
            use.admitted = True
            while use.held and (
                use.held + cost > max_held
                or load.places + cost > limits.places
                or backlog.wait(tokens) > limits.max_wait / 2
            ):
                use.freed.clear()
                await use.freed.wait()
            use.held += cost
            load.places += cost
            load.small += cost * use.is_small
            entry = backlog.add(tokens, not counted or counted.observed)
            generation = load.generations.add(sequences, generated)
            if counted:
                load.prefixes.add(counted)
        began = time.monotonic()

        def end_prefill(computed: bool) -> None:
            backlog.remove(entry, computed)
            if not computed:
                load.generations.remove(generation)

        try:
            yield end_prefill
            load.generations.remove(generation, finished=True)
            backlog.remove(entry, computed=tokens > 0)
            load.ended.append((now := time.monotonic(), now - began))
            load.call_seconds += _SMOOTHING * (now - began - load.call_seconds)
        finally:
            end_prefill(False)
            use.held -= cost
            load.places -= cost
            load.small -= cost * use.is_small
            use.freed.set()

    def _admit(
        self, model: str, queue: QueueName, cost: int, tokens: int, limits: _Limits, is_small: bool
    ) -> None:
        load = self._loads[model, queue]
        refuse = partial(self._refuse, model, queue)
        if tokens and (wait := load.backlog.wait(tokens)) > limits.max_wait:
            refuse(
                f"about {wait:.0f} s of {queue} in flight, and max_wait_s is {limits.max_wait:g}",
                load.backlog.seconds_until(tokens, limits.max_wait),
            )
        has_room = is_small and load.small + cost <= _SMALL_ROOM * limits.places
        if (excess := load.places + cost - limits.places) > 0 and not has_room:
            # By Little's law, all the places turn over once in the time of a call.
            seconds = load.call_seconds * excess / load.places
            refuse(f"its limit of {limits.places} {queue} in flight", seconds)

    def _admit_generation(
        self, model: str, queue: QueueName, sequences: int, limits: _Limits
    ) -> None:
        running = self._loads[model, queue].generations
        wait = running.wait(sequences, limits.seats, limits.tokens_per_second)
        if wait > limits.max_wait:
            problem = f"a full batch of {queue} that need about {wait:.0f} s more"
            problem += f", and max_wait_s is {limits.max_wait:g}"
            # They may well end sooner, so the client should not stay away for long.
            self._refuse(model, queue, problem, min(wait - limits.max_wait, limits.max_wait))

    def _refuse(self, model: str, queue: QueueName, problem: str, seconds: float) -> NoReturn:
        self._graph.metrics.record_refusal(model, queue)
        error = Overloaded(f"{model} has {problem}; try again")
        error.retry_after = max(1, math.ceil(seconds))
        raise error

    async def _limits(self, model: str, queue: QueueName) -> _Limits:
        if queue == "texts":
            counts = await self._graph.replica_status(Service.ENCODER)
            encoders = max(1, counts.of(Service.ENCODER).running)
            return _Limits(math.ceil(TEXTS_PER_ENCODER * encoders / max(1, counts.router.running)))
        status = await self._graph.replica_status(model)
        part = max(1, status.engines[model].running) / max(1, status.router.running)
        settings = self._config.find_model(model)
        one = status.capacities.get(model) or Capacity(settings.batch_size)
        places = math.ceil(queue_sizes(settings, one.batch_size)[queue] * part)
        seats = settings.thoughts_within if queue == "thoughts" else generating_seats
        speed, own = one.tokens_per_second * part, math.ceil(seats(one.batch_size) * part)
        return _Limits(places, speed, one.context, settings.max_wait_s, seats=own)
