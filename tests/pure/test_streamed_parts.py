import asyncio
from contextlib import aclosing

import pytest

from bicameral.backend.serving import asgi
from bicameral.chat.http import HttpRequest

REQUEST = HttpRequest("POST", "/v1/chat/completions")


async def four_chunks(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    for chunk in (b"a", b"b", b"c", b"d"):
        await asyncio.sleep(0.01)
        await send({"type": "http.response.body", "body": chunk, "more_body": chunk != b"d"})


async def never_ending(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    while (await receive())["type"] != "http.disconnect":
        pass


@pytest.mark.parametrize(
    ("is_busy", "parts"), [(False, [b"a", b"b", b"c", b"d"]), (True, [b"a", b"b", b"cd"])]
)
async def test_only_a_busy_engine_joins_chunks_and_never_the_first(monkeypatch, is_busy, parts):
    monkeypatch.setattr(asgi, "_running_tasks", set())
    for name in ("_PAUSE_PER_STREAM", "_MAX_PAUSE"):
        monkeypatch.setattr(asgi, name, 3600)
    async with asyncio.timeout(30), aclosing(asgi.call_app(never_ending, REQUEST)) as other:
        if is_busy:
            await anext(other)
        assert [part async for part in asgi.call_app(four_chunks, REQUEST)][1:] == parts
