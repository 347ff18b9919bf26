"""One client's large, slow or abandoned requests cost the others little."""

import asyncio
import gzip
import io
import logging

import psutil
import pyarrow
import pyarrow.parquet
import pytest

from bicameral.api import body_guard
from tests.support.task_graph import task_graph


def batch(count, characters, mark="a"):
    states = (f"{mark}{n} billing ".ljust(characters, "x") for n in range(count))
    return {"task": "t", "items": [{"state": state} for state in states]}


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_single_decision_has_room_beside_batches_that_fill_the_encoders_queue(graph):
    await graph.fitted("t", "billing", "login")
    graph.words.calls.clear()
    graph.words.open.clear()
    bodies = (batch(60, 63_900, mark) for mark in "ab")  # Eight calls hold 2,048 places.
    sent = [asyncio.create_task(graph.http.post("/v1/decide/batch", json=one)) for one in bodies]
    await soon(lambda: len(graph.words.calls) == 16)
    single = asyncio.create_task(graph.client.decide("billing", task="t"))
    await soon(lambda: ["billing"] in graph.words.calls or single.done())
    graph.words.open.set()
    assert (await single).choice == "billing"
    for reply in await asyncio.gather(*sent):
        assert ["choice" in one for one in reply.json()["results"]] == [True] * 60


async def test_a_batch_that_is_abandoned_does_not_go_on_to_the_encoder(graph):
    await graph.fitted("t", "billing", "login")
    graph.words.calls.clear()
    graph.words.open.clear()
    sent = asyncio.create_task(graph.http.post("/v1/decide/batch", json=batch(60, 63_900)))
    await soon(lambda: len(graph.words.calls) == 8)
    sent.cancel()
    await asyncio.wait([sent])
    graph.words.open.set()
    await graph.client.decide("billing", task="t")
    # Of its 30 calls, a ninth may take the first one's places before it too is cancelled.
    assert list(map(len, graph.words.calls)) in ([2] * 8 + [1], [2] * 9 + [1])


async def test_too_much_text_is_refused_before_any_is_encoded_and_the_client_halves_it(graph):
    await graph.fitted("t", "billing", "login")
    graph.words.calls.clear()
    body = batch(60, 99_000)
    assert "5000000 characters" in await graph.refusal("POST", "/v1/decide/batch", 413, json=body)
    assert graph.words.calls == []
    replies = await graph.client.decide_batch(body["items"], task="t")
    assert [reply.task for reply in replies] == ["t"] * 60


async def sent_slowly(first, rest, pause):
    yield first
    for part in rest:
        await asyncio.sleep(pause)
        yield part


@pytest.mark.parametrize("pause", [60, 0.02], ids=["stopped", "trickling"])
async def test_a_body_that_does_not_arrive_is_given_up(graph, monkeypatch, pause):
    monkeypatch.setattr(body_guard, "IDLE_SECONDS", 0.2)
    reply = await graph.http.post("/v1/decide", content=sent_slowly(b"{", [b" "] * 500, pause))
    assert (reply.status_code, reply.headers["connection"]) == (408, "close")


async def test_a_slow_body_that_keeps_coming_is_read(graph, monkeypatch):
    monkeypatch.setattr(body_guard, "IDLE_SECONDS", 4)
    parts = [*[b" " * 1000] * 220, b"}"]
    content = sent_slowly(b'{"kind": "noul", "question": "Is it?"', parts, 0.02)
    assert (await graph.http.post("/v1/decide", content=content)).status_code == 200


async def test_large_bodies_share_a_limit_and_small_ones_pass(tmp_path):
    question, arrived = b'{"kind": "noul", "question": "Is it?"}', []
    padded = question.ljust(1 << 20)

    async def unfinished():
        yield padded
        arrived.append(True)
        await asyncio.sleep(60)

    async with task_graph(tmp_path, max_body_bytes=1 << 20) as graph:

        async def status(content):
            return (await graph.http.post("/v1/decide", content=content)).status_code

        held = [asyncio.create_task(status(unfinished())) for _ in range(4)]
        await soon(lambda: len(arrived) == 4)
        assert [await status(padded), await status(question)] == [429, 200]
        for one in held:
            one.cancel()
        await asyncio.wait(held)
        assert await status(padded) == 200


async def test_a_hang_up_in_a_body_is_no_failure_of_the_server(graph, caplog):
    messages = [{"type": "http.disconnect"}, {"type": "http.request", "more_body": True}]
    scope = {"type": "http", "method": "POST", "path": "/v1/decide"}
    sent = []

    async def receive():
        return messages.pop()

    async def send(message):
        sent.append(message)

    with caplog.at_level(logging.ERROR):
        await graph.http._transport.app(scope | {"headers": [], "query_string": b""}, receive, send)
    assert (sent[0]["status"], caplog.records) == (400, [])


def one_value_in_every_row():
    indices = pyarrow.array([0] * 50_000)
    columns = {"text": "a b " * 20_000, "label": "x"}
    table = {name: pyarrow.DictionaryArray.from_arrays(indices, [v]) for name, v in columns.items()}
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(table), file, compression="zstd", store_schema=False)
    return file.getvalue()


def millions_of_objects():
    return gzip.compress(b"[" + b"{}," * 10_000_000 + b"{}]")


@pytest.mark.parametrize("file", [one_value_in_every_row, millions_of_objects])
async def test_a_small_file_that_needs_much_memory_is_refused(graph, file):
    await graph.client.put_task("t", question="Which?")
    before = set(psutil.Process().children())
    assert "MiB" in await graph.refusal("POST", "/v1/tasks/t/rows", 413, content=file())
    await soon(lambda: set(psutil.Process().children()) <= before)
    assert await graph.client.rows("t") == []


async def test_a_hang_up_ends_the_reading_of_a_file(graph):
    await graph.client.put_task("t", question="Which?")
    before = set(psutil.Process().children())
    blank = gzip.compress(b"text,label\n" + b"\n" * 200_000_000, 1)
    sent = asyncio.create_task(graph.http.post("/v1/tasks/t/rows", content=blank))
    await soon(lambda: set(psutil.Process().children()) > before)
    (reader,) = set(psutil.Process().children()) - before
    sent.cancel()
    async with asyncio.timeout(5):
        await soon(lambda: not reader.is_running())
