"""What the HTTP layer asks of the deployments behind it."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Protocol

from bicameral.decision.pipeline import Decision, Systems
from bicameral.decision.types import Question
from bicameral.wire import HttpRequest, ReplyPart


@dataclass(frozen=True)
class Replicas:
    name: str
    model: str | None
    running: int
    starting: int
    stopping: int
    down: bool
    """It has no replica, and not because it was scaled to zero."""


@dataclass(frozen=True)
class Census:
    router: Replicas
    systems: tuple[Replicas, ...]
    engines: dict[str, Replicas]
    dashboard: str | None
    batch_sizes: dict[str, int] = field(default_factory=dict)
    """The `max_num_seqs` that vLLM chose, for each model whose Engine has said."""

    @property
    def deployments(self) -> list[Replicas]:
        return [self.router, *self.systems, *self.engines.values()]

    @property
    def down(self) -> list[str]:
        behind = (*self.systems, *self.engines.values())
        return [replicas.model or replicas.name for replicas in behind if replicas.down]


class Meter(Protocol):
    def decided(
        self, model: str, question: Question, decision: Decision, seconds: float
    ) -> None: ...

    def refused(self, model: str, lane: str) -> None: ...


class Graph(Systems, Protocol):
    @property
    def meter(self) -> Meter: ...

    def relay(self, model: str, request: HttpRequest) -> AsyncGenerator[ReplyPart, None]:
        """The reply of the model's Engine to a request of the OpenAI surface."""

    async def census(self, model: str | None = None) -> Census:
        """For a `model`, seconds old at most, and taken anew if it is down. Otherwise fresh."""
