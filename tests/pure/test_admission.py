import asyncio
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import pytest

from bicameral.api.graph import Capacity
from bicameral.decision.types import System1Result, Usage
from tests.support.pure import spec_of
from tests.support.pure_graph import PureGraph

SMALL = {"engine": {"max_num_seqs": 4}}  # 16 reads, 8 thoughts and 16 replies.
NOUL = {"kind": "noul", "question": "Is it?"}
WIDE = {"kind": "choice", "question": "Which?", "options": [f"o{i}" for i in range(48)]}


def questions(count):
    return {"state": "s", "questions": {f"q{i}": {"type": "noul"} for i in range(count)}}


@asynccontextmanager
async def stuck(graph, path, body, count):
    """Sends requests that the engine sits on until the way out, and gives the refusals."""
    graph.open.clear()
    before = graph.in_flight
    bodies = map(body, range(count)) if callable(body) else [body] * count
    sent = [asyncio.ensure_future(graph.client.post(path, json=one)) for one in bodies]
    async with asyncio.timeout(60):  # A large body is parsed in a thread, which takes its time.
        while graph.in_flight - before + sum(request.done() for request in sent) < count:
            await asyncio.sleep(0.001)
    for _ in range(50):
        await asyncio.sleep(0)
    waiting = [request for request in sent if not request.done()]
    yield [request.result() for request in sent if request.done()]
    graph.open.set()
    assert {reply.status_code for reply in await asyncio.gather(*waiting)} == {200}


@pytest.mark.parametrize(
    ("path", "body", "admitted", "queue"),
    [
        ("/v1/decide", NOUL, 16, "reads"),
        ("/v1/decide", {**WIDE, "strategy": "permute"}, 4, "reads"),
        ("/v1/decide", {**WIDE, "strategy": "tournament"}, 4, "reads"),
        ("/v1/decide", {**WIDE, "readout": "names"}, 2, "reads"),
        ("/v1/decide", {**NOUL, "system2_only": True}, 8, "thoughts"),
        ("/v1/completions", {"prompt": ["a", "b"], "n": 2}, 4, "replies"),
    ],
)
async def test_admission_counts_passes_and_ends_with_the_load(path, body, admitted, queue):
    graph = PureGraph(**SMALL)
    for _ in range(2):
        async with stuck(graph, path, body, 20) as refused:
            assert graph.in_flight == admitted
            assert [reply.status_code for reply in refused] == [429] * (20 - admitted)
            assert refused[0].headers["retry-after"] == "1"
    assert set(graph.refusals) == {queue}


@pytest.mark.parametrize(("routers", "engines", "admitted"), [(1, 2, 32), (4, 2, 8), (1, 0, 16)])
async def test_the_limit_follows_the_replicas(routers, engines, admitted):
    graph = PureGraph(routers, engines, **SMALL)
    async with stuck(graph, "/v1/decide", NOUL, 40):
        assert graph.in_flight == admitted


async def test_a_request_of_any_size_is_answered_and_leaves_room_for_others():
    graph = PureGraph(**SMALL)
    async with stuck(graph, "/v1/systemone", questions(400), 1):
        assert graph.in_flight == 8
        async with stuck(graph, "/v1/decide", NOUL, 8) as refused:
            assert refused == []
    assert graph.max_in_flight == 16


async def test_full_queues_of_thoughts_and_replies_do_not_refuse_a_read():
    graph = PureGraph(**SMALL)
    async with (
        stuck(graph, "/v1/decide", {**NOUL, "system2_only": True}, 20),
        stuck(graph, "/v1/completions", {"prompt": "a"}, 20),
        stuck(graph, "/v1/decide", NOUL, 16) as refused,
    ):
        assert refused == []


async def test_a_client_that_leaves_gives_its_room_back():
    graph = PureGraph(**SMALL)
    graph.open.clear()
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(graph.client.post("/v1/systemone", json=questions(50)), 0.05)
    async with stuck(graph, "/v1/decide", NOUL, 16) as refused:
        assert refused == []


async def test_each_dialect_is_refused_in_its_own_shape():
    graph = PureGraph(**SMALL)
    async with stuck(graph, "/v1/decide", NOUL, 16), stuck(graph, "/v1/messages", {}, 16):
        typesafe = await graph.client.post("/v1/systemone", json=questions(1))
        anthropic = await graph.client.post("/v1/messages", json={})
        openai = await graph.client.post("/v1/chat/completions", json={})
    assert typesafe.json()["detail"]["error_type"] == "rate_limit_error"
    assert anthropic.json()["error"]["type"] == "rate_limit_error"
    assert openai.json()["error"]["code"] == 429


async def test_the_limit_follows_the_batch_size_that_the_engine_reports():
    graph = PureGraph(capacity=Capacity(3))
    async with stuck(graph, "/v1/decide", NOUL, 20):
        assert graph.in_flight == 12


async def test_each_mebibyte_of_state_counts_as_one_more_read():
    graph = PureGraph(spec=spec_of(context=1 << 20), **SMALL)
    graph._scorer.decide = AsyncMock(
        return_value=System1Result([0.5] * 2, "single", False, Usage())
    )
    async with stuck(graph, "/v1/decide", {**NOUL, "state": "a" * (3 << 20)}, 6) as refused:
        assert (graph.in_flight, len(refused)) == (4, 2)


@pytest.mark.parametrize(
    ("path", "large", "small"),
    [
        ("/v1/systemone", questions(400), ("/v1/decide", NOUL)),
        ("/v1/completions", {"prompt": ["a"] * 50}, ("/v1/completions", {"prompt": "a"})),
    ],
)
async def test_large_requests_together_leave_a_quarter_for_small_ones(path, large, small):
    graph = PureGraph(**SMALL)
    for _ in range(2):
        async with stuck(graph, path, large, 2), stuck(graph, *small, 6) as refused:
            assert len(refused) == 2
