"""What the HTTP layer asks of the deployments behind it."""

from collections.abc import AsyncGenerator
from typing import Protocol

from bicameral.decision.pipeline import Systems
from bicameral.wire import HttpRequest, ReplyPart


class Graph(Systems, Protocol):
    def relay(self, model: str, request: HttpRequest) -> AsyncGenerator[ReplyPart, None]:
        """The reply of the model's Engine to a request of the OpenAI surface."""

    async def models_up(self) -> set[str]:
        """The configured models that have a replica running."""
