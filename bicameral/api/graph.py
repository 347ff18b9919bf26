"""What the HTTP layer asks of the deployments behind it."""

from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from bicameral.chat.http import HttpRequest, Reply
from bicameral.decision.pipeline import Decision
from bicameral.decision.types import ModelInfo, Question, System1Result, System2Result, Thinking
from bicameral.tasks.cache import TaskCache
from bicameral.tasks.embeddings import Embeddings
from bicameral.tasks.log import LogWriter
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.task import Task

P = ParamSpec("P")
T = TypeVar("T")


class Service(Enum):
    """The deployments that only tasks use, by their names in Serve."""

    ENCODER = "Encoder"
    REGISTRY = "TaskRegistry"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ReplicaCounts:
    name: str
    model: str | None
    running: int
    starting: int
    stopping: int
    down: bool
    """It has no replica, and not because it was scaled to zero."""


@dataclass(frozen=True)
class Capacity:
    """Of one Engine replica."""

    batch_size: int
    """The `max_num_seqs` that vLLM chose."""
    tokens_per_second: float = 0.0
    """Of a prompt, as measured at its start. Zero if it is not known."""
    context: int = 0


@dataclass(frozen=True)
class ReplicaStatus:
    router: ReplicaCounts
    systems: tuple[ReplicaCounts, ...]
    engines: dict[str, ReplicaCounts]
    dashboard: str | None
    capacities: dict[str, Capacity] = field(default_factory=dict)
    """For each model whose Engine has reported it."""
    services: dict[Service, ReplicaCounts] = field(default_factory=dict)

    def of(self, target: str | Service) -> ReplicaCounts:
        """A model's Engine, or a service."""
        return self.services[target] if isinstance(target, Service) else self.engines[target]

    @property
    def deployments(self) -> list[ReplicaCounts]:
        return [self.router, *self.systems, *self.engines.values(), *self.services.values()]

    @property
    def down(self) -> list[str]:
        """Without the registry, which decisions do not need."""
        encoder = [counts for key, counts in self.services.items() if key is Service.ENCODER]
        behind = (*self.systems, *self.engines.values(), *encoder)
        return [replicas.model or replicas.name for replicas in behind if replicas.down]

    @property
    def down_for_tasks(self) -> list[str]:
        """What the encoder's tasks lack. With no encoder, every task needs its model."""
        if (encoder := self.services.get(Service.ENCODER)) is None:
            return self.down
        return [encoder.name] if encoder.down else []


class Metrics(Protocol):
    def record_decision(
        self, model: str, question: Question, decision: Decision, seconds: float
    ) -> None: ...

    def record_refusal(self, model: str, queue: str) -> None: ...

    def record_dropped(self, task: str) -> None: ...

    def record_feedback(self, task: str, version: int, agreed: bool) -> None: ...

    async def scrape(self, tasks: Container[str] | None) -> bytes:
        """The whole graph's metrics, in Prometheus's text format. `tasks` are those that exist."""


class Graph(Protocol):
    @property
    def metrics(self) -> Metrics: ...

    @property
    def tasks(self) -> TaskCache: ...

    @property
    def log(self) -> LogWriter: ...

    async def registry(
        self,
        method: Callable[Concatenate[Registry, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Calls a method of the one Registry, as in `registry(Registry.get_task, name)`."""

    async def info(self, model: str) -> ModelInfo: ...

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result: ...

    async def system2(
        self, model: str, question: Question, thinking: Thinking
    ) -> System2Result: ...

    async def encode(self, encoder: str, texts: Sequence[str]) -> Embeddings:
        """`encoder` is a configured encoder's source."""

    def relay(self, model: str, request: HttpRequest) -> Reply:
        """The reply of the model's Engine to an OpenAI API request."""

    async def replica_status(self, model: str | Service | None = None) -> ReplicaStatus:
        """The replica counts. With `model`, cached counts are used unless that model is down."""
