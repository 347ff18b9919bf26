"""HTTP as it crosses the handle between the Router and an Engine."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

COMPLETION_PATHS = ("/v1/chat/completions", "/v1/completions")
"""The routes whose replies carry this server's added fields."""
GENERATING_PATHS = (*COMPLETION_PATHS, "/v1/responses", "/v1/messages")
PROMPT_FIELDS = ("instructions", "system", "messages", "input", "prompt", "tools")
MAX_STOPS = 64


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    affinity: str | None = None
    """The routing key. Requests with the same key share a prefix, and go to the same replica."""
    caller: str | None = None
    """Whose part of the prefix cache it uses. None on a server without keys."""


@dataclass(frozen=True)
class ResponseStart:
    status: int
    headers: dict[str, str]

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")


ReplyPart = ResponseStart | bytes
Reply = AsyncGenerator[ReplyPart, None]
"""One ResponseStart, then any number of body chunks."""
