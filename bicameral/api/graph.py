"""What the HTTP layer asks of the deployments behind it."""

from dataclasses import dataclass, field
from typing import Protocol

from bicameral.chat.http import HttpRequest, Reply
from bicameral.decision.pipeline import Decision, Systems
from bicameral.decision.types import Question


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
class ReplicaStatus:
    router: ReplicaCounts
    systems: tuple[ReplicaCounts, ...]
    engines: dict[str, ReplicaCounts]
    dashboard: str | None
    batch_sizes: dict[str, int] = field(default_factory=dict)
    """The `max_num_seqs` that vLLM chose, for each model whose Engine has reported it."""

    @property
    def deployments(self) -> list[ReplicaCounts]:
        return [self.router, *self.systems, *self.engines.values()]

    @property
    def down(self) -> list[str]:
        behind = (*self.systems, *self.engines.values())
        return [replicas.model or replicas.name for replicas in behind if replicas.down]


class Metrics(Protocol):
    def record_decision(
        self, model: str, question: Question, decision: Decision, seconds: float
    ) -> None: ...

    def record_refusal(self, model: str, queue: str) -> None: ...


class Graph(Systems, Protocol):
    @property
    def metrics(self) -> Metrics: ...

    def relay(self, model: str, request: HttpRequest) -> Reply:
        """The reply of the model's Engine to an OpenAI API request."""

    async def replica_status(self, model: str | None = None) -> ReplicaStatus:
        """The replica counts. With `model`, cached counts are used unless that model is down."""
