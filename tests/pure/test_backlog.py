"""Admission by tokens, on a clock that the tests move."""

import asyncio
import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from bicameral.api import admission, backlog, generations
from bicameral.api.backlog import Backlog, Prefill, RecentPrefixes
from bicameral.api.costs import relayed_prefill
from bicameral.api.graph import Capacity
from tests.pure.test_admission import NOUL, SMALL, stuck
from tests.support.pure_graph import PureGraph

SLOW = Capacity(256, tokens_per_second=100, context=8192)


@pytest.fixture(autouse=True)
def clock():
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic = lambda: clock.now
    with (
        patch.object(backlog, "time", clock),
        patch.object(admission, "time", clock),
        patch.object(generations, "time", clock),
    ):
        yield clock


def text(number):
    """About 1,000 tokens, so ten seconds."""
    return f"{number:04}" * 1000


def decision(number):
    return {**NOUL, "state": text(number)}


def chat(number):
    return {"messages": [{"role": "user", "content": text(number)}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/decide", decision),
        ("/v1/decide", lambda n: {**decision(n), "system2_only": True}),
        ("/v1/chat/completions", chat),
        ("/v1/messages", chat),
        ("/v1/completions", lambda n: {"prompt": [n] * 1000, "stream": True}),
    ],
)
async def test_long_prompts_are_refused_past_the_wait_and_told_when_there_is_room(
    clock, path, body
):
    graph = PureGraph(capacity=SLOW)
    async with stuck(graph, path, body, 5) as refused:
        assert (graph.in_flight, len(refused)) == (3, 2)
        assert "max_wait_s is 30" in refused[0].text
        assert refused[0].headers["retry-after"] == "11"
        clock.now += 4
        assert (await graph.client.post(path, json=body(9))).headers["retry-after"] == "7"
    assert (await graph.client.post(path, json=body(9))).status_code == 200


@pytest.mark.parametrize(
    ("settings", "admitted"), [({"max_wait_s": 5}, 1), ({"engines": 2}, 6), ({"routers": 2}, 2)]
)
async def test_the_wait_follows_the_setting_and_the_replicas(settings, admitted):
    graph = PureGraph(capacity=SLOW, **settings)
    async with stuck(graph, "/v1/decide", decision, 8):
        assert graph.in_flight == admitted


async def test_a_short_or_cached_prompt_passes_a_queue_of_long_ones():
    graph = PureGraph(capacity=SLOW)
    async with (
        stuck(graph, "/v1/decide", decision, 4),
        stuck(graph, "/v1/decide", NOUL, 5) as short,
        stuck(graph, "/v1/decide", {**decision(0), "question": "And?"}, 5) as cached,
    ):
        assert short == cached == []


async def test_a_batch_takes_half_of_the_wait_and_a_refused_item_says_when():
    graph = PureGraph(capacity=SLOW)
    batch = {**NOUL, "items": [{"state": text(n)} for n in range(10, 20)]}
    async with stuck(graph, "/v1/decide/batch", batch, 1):
        assert graph.in_flight == 2
        async with stuck(graph, "/v1/decide", decision, 1) as refused:
            assert refused == []
            late = await graph.client.post("/v1/decide/batch", json={"items": [decision(5)]})
    assert late.json()["results"][0]["error"]["retry_after"] == 11


async def test_a_reply_that_is_being_written_no_longer_counts(clock):
    graph = PureGraph(capacity=SLOW)
    async with stuck(graph, "/v1/chat/completions", chat, 3):
        clock.now += 11
        async with stuck(graph, "/v1/chat/completions", lambda n: chat(n + 3), 2) as refused:
            assert len(refused) == 1


async def test_a_full_queue_asks_for_the_time_in_which_a_place_comes_free(clock):
    graph = PureGraph(**SMALL)
    thought = {**NOUL, "system2_only": True}
    for _ in range(8):
        async with stuck(graph, "/v1/decide", thought, 9) as refused:
            clock.now += 80
    assert refused[0].headers["retry-after"] == "10"


@pytest.mark.parametrize(
    ("path", "body", "limit", "seats"),
    [
        ("/v1/chat/completions", {"messages": []}, "max_completion_tokens", 4),
        ("/v1/completions", {"prompt": "a"}, "max_tokens", 4),
        ("/v1/responses", {"input": "a"}, "max_output_tokens", 4),
        ("/v1/decide", {**NOUL, "system2_only": True}, "think_budget", 2),
    ],
)
async def test_none_waits_behind_a_batch_of_long_replies(path, body, limit, seats):
    for tokens, admitted in ((8000, seats), (10, 8)):
        graph = PureGraph(capacity=Capacity(4, tokens_per_second=100, context=8192))
        async with stuck(graph, path, body | {limit: tokens}, 8) as refused:
            assert graph.in_flight == admitted
        assert all("a full batch of" in reply.json()["error"]["message"] for reply in refused)


async def test_a_high_limit_counts_only_if_replies_do_run_long(clock):
    graph = PureGraph(capacity=Capacity(4, tokens_per_second=100, context=8192))
    path, body = "/v1/chat/completions", {"messages": []}
    async with stuck(graph, path, body, 4):
        clock.now += 5
    async with stuck(graph, path, body, 6) as refused:
        assert refused == []
        clock.now += 40
        assert (await graph.client.post(path, json=body)).status_code == 429


async def test_a_client_that_leaves_gives_its_tokens_back():
    graph = PureGraph(capacity=SLOW)
    graph.open.clear()
    for number in range(10, 14):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(graph.client.post("/v1/decide", json=decision(number)), 0.05)
    async with stuck(graph, "/v1/decide", decision, 3) as refused:
        assert refused == []


@pytest.mark.parametrize("real_speed", [25, 100, 400])
def test_under_steady_overload_the_wait_and_retry_after_come_true(clock, real_speed):
    queue, waiting = Backlog(), []
    queue.rated_speed = 100
    for _ in range(100):
        while queue.wait(300) <= 30:
            waiting.append(queue.add(300, observed=True))
        promised, ahead = queue.seconds_until(300, 30), 300 * len(waiting) / real_speed
        clock.now += 300 / real_speed
        queue.remove(waiting.pop(0), computed=True)
    assert 30 * 0.9 <= ahead <= 30 + 300 / real_speed
    assert math.isclose(promised, 300 / real_speed, rel_tol=0.1)


def test_only_a_start_that_was_seen_under_the_same_key_counts_as_cached():
    prefixes = RecentPrefixes()
    prefixes.add(Prefill("a" * 1280 + "b" * 1280))
    assert prefixes.new_tokens(Prefill("a" * 1280 + "c" * 400)) == 100
    assert prefixes.new_tokens(Prefill("c" * 1280 + "b" * 1280)) == 640
    assert prefixes.new_tokens(Prefill("a" * 1280, cache_key="other")) == 320


def test_inline_media_and_tokenizing_are_not_counted_as_text():
    image = {"image_url": {"url": "data:" + "A" * 9999}}
    fields = {"messages": [{"content": [{"text": "one "}, image]}, {"content": "two"}]}
    assert relayed_prefill("/v1/chat/completions", fields).text == "one two"
    assert relayed_prefill("/tokenize", fields) is None
