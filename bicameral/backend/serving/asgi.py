"""Calls an ASGI app in process, and yields its reply as it comes."""

import asyncio

from starlette.types import ASGIApp, Message

from bicameral.chat.http import HttpRequest, Reply, ResponseStart
from bicameral.errors import EngineFault

_PAUSE_PER_STREAM = 0.03
_MAX_PAUSE = 0.2
"""Each part costs a millisecond of CPU on its way out, so a busy engine sends fewer and larger."""
_running_tasks: set[asyncio.Task[None]] = set()


async def call_app(app: ASGIApp, request: HttpRequest) -> Reply:
    """Yields the status, then the body. Its first chunks and its last are never held back."""
    sent: list[Message] = []
    progress, consumer_left = asyncio.Event(), asyncio.Event()
    unread: list[Message] = [{"type": "http.request", "body": request.body}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await consumer_left.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        sent.append(message)
        progress.set()

    failures: list[Exception] = []

    async def run() -> None:
        try:
            await app(_scope(request), receive, send)
        except Exception as error:  # noqa: BLE001 (raised below, to a consumer that is still there)
            failures.append(error)
        finally:
            progress.set()

    task = asyncio.create_task(run())
    _running_tasks.add(task)
    task.add_done_callback(_running_tasks.discard)
    parts = 0
    try:
        while True:
            if not sent and task.done():
                raise failures[0] if failures else EngineFault("the engine's reply broke off")
            await progress.wait()
            progress.clear()
            messages, sent[:] = sent[:], []
            if messages and messages[0]["type"] == "http.response.start":
                start = messages.pop(0)
                yield ResponseStart(start["status"], _decoded(start["headers"]))
            if body := b"".join(message.get("body", b"") for message in messages):
                parts += 1
                yield body
            if messages and not messages[-1].get("more_body"):
                return
            # A chat's first chunk may have only the role.
            if parts > 1 and (others := len(_running_tasks) - 1) > 0:
                await asyncio.wait([task], timeout=min(_MAX_PAUSE, _PAUSE_PER_STREAM * others))
    finally:
        # Cancelling the task would leave a non-streamed generation running. A disconnect ends it.
        consumer_left.set()


def _scope(request: HttpRequest) -> dict[str, object]:
    return {
        "type": "http",
        # Below 2.4, Starlette listens for a disconnect while it streams.
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": "http",
        "path": request.path,
        "query_string": b"",
        "headers": [(k.encode("latin-1"), v.encode("latin-1")) for k, v in request.headers.items()],
        "server": ("engine", 80),
    }


def _decoded(headers: list[tuple[bytes, bytes]]) -> dict[str, str]:
    pairs = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in headers)
    return {name: value for name, value in pairs if name != "content-length"}
