"""The requests of a greedy client: large, slow or abandoned. Each gives what it was answered."""

import asyncio
import gzip
import io
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import pyarrow
import pyarrow.parquet

from bicameral.client import AsyncClient

TASK, OTHER_TASK = "tickets", "uploads"
CHOICE = {"kind": "choice", "question": "Which?", "options": ["a", "b"], "readout": "letters"}
_METRICS_SECONDS = 15

Requests = Callable[[str], Awaitable[list[str]]]


def _posts(path: str, bodies: list[Any], hang_up_after: float = 600) -> Requests:
    encoded = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in bodies]

    async def post(url: str, body: bytes) -> str:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(hang_up_after),
                aiohttp.request("POST", url + path, data=io.BytesIO(body)) as reply,
            ):
                return str(reply.status)
        return "a hang-up"

    return lambda url: asyncio.gather(*(post(url, body) for body in encoded))


def _words(characters: int) -> str:
    return "a b c d " * (characters // 8)


def _chat(messages: int) -> Requests:
    turn = {"role": "user", "content": "a"}
    return _posts("/v1/chat/completions", [{"messages": [turn] * messages}])


def _questions() -> Requests:
    asked = {str(n): {"type": "noul", "instructions": f"{n}?"} for n in range(400)}
    return _posts("/v1/systemone", [{"state": _words(105_000), "questions": asked}])


def _tournament() -> Requests:
    asked = {"options": [f"option {n}" for n in range(256)], "strategy": "tournament"}
    return _posts("/v1/decide", [CHOICE | asked | {"state": _words(630_000)}])


def _long_replies() -> Requests:
    body = {"prompt": "a", "n": 64, "max_tokens": 4000, "ignore_eos": True}
    return _posts("/v1/completions", [body] * 4, 30)


def _crowd() -> Requests:
    return _posts("/v1/decide", [CHOICE | {"state": f"Order {n}?"} for n in range(1500)], 12)


def _batches(texts: int, characters: int, clients: int = 1) -> Requests:
    items = [{"state": f"{n} " + "my parcel " * (characters // 10)} for n in range(texts)]
    return _posts("/v1/decide/batch", [{"task": TASK, "items": items}] * clients, 10)


def _upload(file: Callable[[], bytes]) -> Requests:
    return _posts(f"/v1/tasks/{OTHER_TASK}/rows", [file()])


def _parquet() -> bytes:
    indices, file = pyarrow.array([0] * 50_000), io.BytesIO()
    columns = {"text": "a b " * 20_000, "label": "x"}
    table = {name: pyarrow.DictionaryArray.from_arrays(indices, [v]) for name, v in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(table), file, compression="zstd", store_schema=False)
    return file.getvalue()


def _rows() -> bytes:
    rows = (f"Where is my parcel number {n}?,team {n % 50}\n" for n in range(100_000))
    return "".join(["text,label\n", *rows]).encode()


async def _stalled(url: str) -> list[str]:
    head = b"POST /v1/decide HTTP/1.1\r\nhost: localhost\r\ncontent-length: 64000000\r\n"

    async def stall(body: bytes | None) -> str:
        reader, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
        try:
            writer.writelines([head] if body is None else [head, b"\r\n", body])
            return (await asyncio.wait_for(reader.readline(), 90))[9:12].decode() or "closed"
        except TimeoutError:
            return "left open"
        except OSError:
            return "closed"
        finally:
            writer.transport.abort()

    return await asyncio.gather(*map(stall, [*[bytes(60_000_000)] * 8, *[None, b"{"] * 446]))


async def _passing_tasks(url: str) -> list[str]:
    async def in_metrics() -> int:
        async with aiohttp.request("GET", f"{url}/metrics") as reply:
            text = await reply.text()
        return sum(f'task="{name}"' in text for name in names)

    names = [f"passing-{number}" for number in range(200)]
    async with AsyncClient(url) as client:
        task, weights = await client.download(TASK, 1)
        for name in names:
            await client.upload(name, task | {"question": name}, weights, promote=True)
            await client.decide(task=name, state="Where is my parcel?")
        await asyncio.sleep(_METRICS_SECONDS)
        before = await in_metrics()
        for name in names:
            await client.delete_task(name)
    return [f"{before} in `/metrics`, and then {await in_metrics()}"]


CASES: dict[str, Callable[[], Requests]] = {
    "A state of 3,900,000 numbers": lambda: _posts(
        "/v1/decide", [CHOICE | {"state": [1] * 3_900_000}]
    ),
    "400 questions on a state of 105 KB": _questions,
    "A tournament of 256 options on 630 KB": _tournament,
    "A chat of 600,000 messages": partial(_chat, 600_000),
    "A chat of 8,000 messages": partial(_chat, 8_000),  # Just too few to be refused by their count.
    "5,200,000 characters to tokenize": lambda: _posts(
        "/tokenize", [{"prompt": _words(5_200_000)}]
    ),
    "Four requests for 64 replies of 4,000 tokens": _long_replies,
    "1,500 decisions of the model at once": _crowd,
    "Two batches of 1,000 texts of 1,100 characters": partial(_batches, 1000, 1100, 2),
    "A batch of 600 texts of 99,000 characters": partial(_batches, 600, 99_000),
    "A batch of 50 of those": partial(_batches, 50, 99_000),
    "Parquet whose 50,000 rows share one long value": partial(_upload, _parquet),
    "A gzip of one line of 250 MB": partial(_upload, lambda: gzip.compress(b"a," * 125_000_000, 1)),
    "900 connections that stop, 8 of them after 60 MB": lambda: _stalled,
    "An upload of 100,000 rows": partial(_upload, _rows),
    "200 tasks that are pushed, asked and deleted": lambda: _passing_tasks,
}
