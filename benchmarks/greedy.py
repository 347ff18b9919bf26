"""What one client's large, slow or abandoned requests cost a task's other callers.

It needs a server with an encoder on this machine. docs/reliability.md has the results.
"""

import asyncio
import gzip
import io
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
import pyarrow
import pyarrow.parquet
import typer

from bicameral.cli.output import print_table
from bicameral.client import Client
from bicameral.client.transport import DEFAULT_URL

_TASK, _OTHER = "benchmark-greedy", "benchmark-greedy-rows"
_DEPLOYMENTS = (":Router", ":Encoder", ":TaskRegistry")
_AFTER_SECONDS = 5
_MEMORY_CAP = 1024
"""The mebibytes that a case may add. The run ends at one that passes it."""

Offence = Callable[[str], Awaitable[list[str]]]


def _posts(path: str, body: bytes, clients: int = 1, hang_up_after: float = 600) -> Offence:
    async def post(url: str) -> str:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(hang_up_after),
                aiohttp.request("POST", url + path, data=io.BytesIO(body)) as reply,
            ):
                return str(reply.status)
        return "a hang-up"

    return lambda url: asyncio.gather(*(post(url) for _ in range(clients)))


def _batches(texts: int, characters: int, clients: int = 1, hang_up_after: float = 5) -> Offence:
    items = [{"state": f"{n} " + "my parcel " * (characters // 10)} for n in range(texts)]
    body = json.dumps({"task": _TASK, "items": items}).encode()
    return _posts("/v1/decide/batch", body, clients, hang_up_after)


def _upload(file: Callable[[], bytes]) -> Offence:
    return _posts(f"/v1/tasks/{_OTHER}/rows", file())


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


_CASES: dict[str, Callable[[], Offence]] = {
    "Two batches of 1,000 texts of 1,100 characters": partial(_batches, 1000, 1100, 2, 15),
    "A batch of 600 texts of 99,000 characters": partial(_batches, 600, 99_000),
    "A batch of 50 of those": partial(_batches, 50, 99_000),
    "Parquet whose 50,000 rows share one long value": partial(_upload, _parquet),
    "A gzip of one line of 250 MB": partial(_upload, lambda: gzip.compress(b"a," * 125_000_000, 1)),
    "900 connections that stop, 8 of them after 60 MB": lambda: _stalled,
    "An upload of 100,000 rows": partial(_upload, _rows),
}


def _mebibytes(replicas: list[psutil.Process]) -> int:
    total = 0
    for one in (process for replica in replicas for process in (replica, *replica.children())):
        with suppress(psutil.NoSuchProcess):
            total += (memory := one.memory_info()).rss - memory.shared
    return total >> 20


async def _beside(url: str, offence: Offence, replicas: list[psutil.Process]) -> list[str]:
    before, peak, refused = _mebibytes(replicas), 0, 0
    slowest = {"/v1/decide": 0.0, f"/v1/tasks/{_TASK}": 0.0}

    async def probe(method: str, path: str, body: object) -> None:
        nonlocal refused
        while True:
            began = time.perf_counter()
            async with aiohttp.request(method, url + path, json=body) as reply:
                refused += reply.status != 200
            slowest[path] = max(slowest[path], time.perf_counter() - began)
            await asyncio.sleep(0.2)

    async def watch_memory() -> None:
        nonlocal peak
        while (peak := max(peak, _mebibytes(replicas) - before)) < _MEMORY_CAP:
            await asyncio.sleep(0.1)
        raise MemoryError(f"the server has grown by {peak} MiB")

    async with asyncio.TaskGroup() as group:
        decision = probe("POST", "/v1/decide", {"task": _TASK, "state": "Where is my parcel?"})
        checks = decision, probe("GET", f"/v1/tasks/{_TASK}", None), watch_memory()
        running, began = list(map(group.create_task, checks)), time.perf_counter()
        got, took = Counter(await offence(url)), time.perf_counter() - began
        await asyncio.sleep(_AFTER_SECONDS)
        for one in running:
            one.cancel()
    said = ", ".join(f"{count} of {what}" for what, count in sorted(got.items()))
    times = (f"{seconds:.1f} s" for seconds in (took, *slowest.values()))
    return [said, *times, str(refused), str(peak), str(_mebibytes(replicas) - before)]


def main(url: str = DEFAULT_URL, only: str = "") -> None:
    titled = (one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"])
    replicas = [one for one in titled if any(n in one.info["cmdline"][0] for n in _DEPLOYMENTS)]
    with Client(url) as client:
        for name in (_TASK, _OTHER):
            client.put_task(name, question=f"Which team, in {name}?")
        try:
            client.add_rows(_TASK, Path("examples/tasks/tickets.csv"))
            client.fit(_TASK, features="encoder", promote=True)
            cases = ((name, make()) for name, make in _CASES.items() if only in name)
            table = [[name, *asyncio.run(_beside(url, case, replicas))] for name, case in cases]
        finally:
            for name in (_TASK, _OTHER):
                client.delete_task(name)
    others = ["A decision", "A GET", "Refused"]
    print_table(["Beside", "Got", "After", *others, "Peak, MiB", "Kept, MiB"], table)


if __name__ == "__main__":
    typer.run(main)
