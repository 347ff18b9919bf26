"""The commands' HTTP client, and concurrent calls."""

import asyncio
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from email.utils import formatdate
from time import time
from unittest.mock import AsyncMock, Mock, patch

import httpx
import pytest

from bicameral.cli.batches import Batches
from bicameral.cli.decide_file import DecidedFile
from bicameral.client import AsyncClient, Client, Decision
from bicameral.data.columns import Columns
from bicameral.data.questions import RowQuery
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BadRequest, Unavailable

OK = httpx.Response(200, json={"ok": True})
A = {"options": ["a", "b"], "probabilities": [0.75, 0.25], "choice": "a", "calibrated": True}
A |= {"model": "m", "elapsed_seconds": 0}


def busy(status=503, retry_after=None):
    return httpx.Response(status, headers={"retry-after": retry_after} if retry_after else {})


async def posted(*replies):
    """The result or the error, and the seconds that the client slept between attempts."""
    client, left = AsyncClient("http://127.0.0.1:1"), list(replies)
    client._http._http._transport = httpx.MockTransport(lambda _: left.pop(0))
    with patch("asyncio.sleep", AsyncMock()) as sleep:
        async with client:
            (result,) = await asyncio.gather(client.post("/", {}), return_exceptions=True)
    return result, [call.args[0] for call in sleep.call_args_list]


async def test_waits_double_and_the_sixth_failure_is_raised():
    result, waits = await posted(*[busy()] * 6, OK)
    assert (type(result), waits) == (Unavailable, [0.5, 1, 2, 4, 8])


async def test_retry_after_is_honoured_in_seconds_or_as_a_date():
    date = formatdate(time() + 600, usegmt=True)
    result, waits = await posted(busy(429, "7"), busy(503, "soon"), busy(503, date), OK)
    assert (result, waits) == ({"ok": True}, [7, 1, pytest.approx(600, abs=60)])


@pytest.mark.parametrize("by_item", [False, True])
@pytest.mark.parametrize(
    ("code", "own_seconds", "tries"), [(429, 5, 20), (429, 0, 6), (503, 5, 6), (429, None, 6)]
)
async def test_a_client_waits_out_only_the_load_that_it_made(by_item, code, own_seconds, tries):
    sent, arrived, ended = [], asyncio.Event(), asyncio.Event()

    async def server(request):
        if request.url.path == "/own":
            arrived.set()
            await ended.wait()
            return OK
        sent.append(request)
        one = A if len(sent) == 20 else {"error": {"message": "no", "param": None, "code": code}}
        if by_item or one is A:
            return httpx.Response(200, json={"results": [one]})
        return httpx.Response(code, json=one)

    client = AsyncClient("http://127.0.0.1:1")
    client._http._http._transport = httpx.MockTransport(server)
    with patch("asyncio.sleep", AsyncMock()), patch("bicameral.client.transport.time") as clock:
        clock.monotonic.return_value = 0
        own = asyncio.create_task(client.post("/own", {}))
        await arrived.wait()
        if own_seconds is None:  # It was slow, but is over.
            ended.set()
            await own
        clock.monotonic.return_value = 5 if own_seconds is None else own_seconds
        (result,) = await asyncio.gather(
            client.decide_batch(["a"], task="t"), return_exceptions=True
        )
        ended.set()
        await own
    await client.close()
    assert (len(sent), result == [Decision(**A)]) == (tries, tries == 20)


async def test_a_bad_request_is_not_retried():
    refusal = httpx.Response(
        400, json={"error": {"message": "state: long", "param": "state", "code": 400}}
    )
    result, waits = await posted(refusal, OK)
    assert (type(result), result.param, result.message, waits) == (BadRequest, "state", "long", [])


async def test_the_first_failure_of_a_fan_out_is_raised_bare_and_cancels_the_rest():
    ended = []

    async def work(fails):
        try:
            await asyncio.sleep(0 if fails else 600)
            raise BadRequest("no", "state")
        finally:
            ended.append(fails)

    with pytest.raises(BadRequest, match="state: no"):
        await fan_out(map(work, [False, True, False]))
    assert (ended, asyncio.current_task().cancelling()) == ([True, False, False], 0)


async def test_a_file_keeps_the_rows_ahead_of_one_that_the_server_fails_on(tmp_path):
    async def decide_batch(items, **shared):
        return [Unavailable("down") if one["state"] == "row 4" else Decision(**A) for one in items]

    (source := tmp_path / "in.csv").write_text("text\n" + "".join(f"row {i}\n" for i in range(6)))
    query = RowQuery("choice", "Which?", ("a", "b"), Columns(["text"]), "task")
    decided = DecidedFile(source, tmp_path / "out.jsonl", query, {})
    with pytest.raises(Unavailable):
        await decided.write(
            Mock(decide_batch=decide_batch),
            decided.resume(False, {"version": 7, "max_error": None}),
            Batches(3, 2),
            print,
        )
    progress = decided.resume(False, {"version": 8, "max_error": None})
    assert (progress.rows, progress.task_version) == (4, 7)


def test_a_batch_is_halved_if_too_large_and_items_without_room_are_sent_again():
    sent = []

    def failure(code):
        wait = {"retry_after": 17} if code == 429 else {}
        return {"error": {"message": "no", "param": None, "code": code, **wait}}

    def server(request):
        sent.append(states := [item["state"] for item in json.loads(request.content)["items"]])
        if len(states) > 2:
            return httpx.Response(413, json=failure(413))
        codes = {"bad": 400, "busy": 429 * (len(states) > 1)}
        results = [failure(codes[s]) if codes.get(s) else A | {"choice": s} for s in states]
        return httpx.Response(200, json={"results": results})

    with Client("http://127.0.0.1:1") as client, patch("asyncio.sleep") as sleep:
        client._clients(os.getpid())._http._http._transport = httpx.MockTransport(server)
        results = client.decide_batch(["a", "bad", "b", "busy"], task="t")
    assert [getattr(one, "choice", type(one)) for one in results] == ["a", BadRequest, "b", "busy"]
    assert sent[1:] == [["a", "bad"], ["b", "busy"], ["busy"]]
    sleep.assert_called_once_with(17)


def test_both_clients_have_the_same_methods_and_import_nothing_heavy():
    public = [{name for name in dir(one) if name[0] != "_"} for one in (Client, AsyncClient)]
    assert public[0] == public[1]
    script = "import sys, bicameral.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ray", "torch", "vllm", "numpy", "sqlalchemy"} & set(loaded)


async def test_the_blocking_client_works_inside_a_loop_and_after_a_fork(host):
    url, asked = host

    def call():
        with pytest.raises(ValueError):  # noqa: PT011 (the picture server's reply is not JSON)
            client.get("/red")

    with Client(url) as client:
        call()
        child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
        child.start()
        child.join(60)
        call()
    assert (child.exitcode, asked) == (0, ["/red"] * 3)


def test_the_callers_iterables_and_callback_run_in_its_own_thread():
    def server(request):
        if request.url.path.endswith("/rows"):
            count = len(json.loads(request.content)["rows"])
            return httpx.Response(
                200, json={"added": count, "relabelled": 0, "unchanged": 0, "rows": 1}
            )
        return httpx.Response(
            202, json={"task": "t", "version": 1, "status": "fitting", "progress": 0}
        )

    with Client("http://127.0.0.1:1") as client, closing(sqlite3.connect(":memory:")) as db:
        client._clients(os.getpid())._http._http._transport = httpx.MockTransport(server)
        with pytest.raises(SystemExit):
            client.fit("t", on_progress=lambda _: sys.exit(client.version("t", 1).status))
        assert client.add_rows("t", db.execute("SELECT 'a', 'b'")).added == 1
