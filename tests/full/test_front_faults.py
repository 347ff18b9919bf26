"""One node as `bicameral serve` starts it, behind HAProxy: a burst, and each process in front."""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.load import load, open_stream, tiny_model, wide_question
from tests.support.server import lives, running_graph, until

BATCH = 4
QUEUE = 4 * BATCH
QUICK = {"upscale_delay_s": 1, "downscale_delay_s": 5, "look_back_period_s": 3}
DECISIONS = [("/v1/decide", wide_question(number)) for number in range(3)]
GAUGES = {
    "ray_vllm_num_requests_running",
    "ray_vllm_num_requests_waiting",
    "ray_serve_deployment_queued_queries",
}


@pytest.fixture(scope="module")
def server(tiny_models, tmp_path_factory):
    elastic = {**QUICK, "max_replicas": 2, "target_ongoing_requests": 6}
    args = {"models": [tiny_model(tiny_models, {"max_num_seqs": BATCH})]}
    args["autoscaling"] = {"router": elastic, "system1": elastic}
    with running_graph(tmp_path_factory.mktemp("front"), args) as graph:
        yield graph


@pytest.fixture(scope="module")
def answers(server):
    replies = (server.ok(path, **body) for path, body in DECISIONS)
    return [pytest.approx(reply["probabilities"], abs=1e-4) for reply in replies]


def haproxies(server):
    found = []
    for one in server.family():
        with suppress(psutil.NoSuchProcess):
            found += [one] * (one.name() == "haproxy" and lives(one))
    return found


def succeeded(outcome):
    return outcome.reply is not None and outcome.reply.status_code == 200


def test_after_a_burst_with_hang_ups_every_queue_empties_and_replicas_go(server, answers):
    def counts():
        return [len(server.replicas(name)) for name in ("Router", "System1")]

    def hang_up_in_mid_stream():
        body = {"prompt": "a", "max_tokens": 16000, "ignore_eos": True, "stream": True}
        own = {"json": body, "timeout": 300, "trust_env": False, "verify": False}
        while not ended:
            # Threads that hang up cannot share a client: one closes a socket that another has got.
            with httpx.stream("POST", f"{server.url}/v1/completions", **own) as reply:
                streams[reply.status_code] += 1
                next(reply.iter_lines())
            time.sleep(1)

    def queued():
        found = [sample for sample in server.samples() if sample.name in GAUGES]
        assert {sample.name for sample in found} == GAUGES
        return sum(sample.value for sample in found)

    streams, ended = Counter(), False
    with ThreadPoolExecutor(5 * QUEUE) as pool, load(server, DECISIONS, 5 * QUEUE, 1) as outcomes:
        clients = [pool.submit(hang_up_in_mid_stream) for _ in range(5 * QUEUE)]
        try:
            until(lambda: counts() == [2, 2] and streams[200] > 100, "more replicas", 300, step=2)
        finally:
            ended = True
    for client in clients:
        client.result()
    assert streams.keys() == {one.reply.status_code for one in outcomes} == {200, 429}
    for outcome in filter(succeeded, outcomes):
        assert outcome.reply.json()["probabilities"] == answers[outcome.index]

    emptied = until(lambda: queued() == 0, "empty queues")
    down = emptied + until(lambda: counts() == [1, 1], "fewer replicas", 120)
    until(lambda: not server.replicas("Router", "STOPPING"), "the second Router's end", 120)
    time.sleep(2)  # The Router's count of its peers is a moment old.

    # Had a place been lost, the last of these would get 429. Only a batch of them can begin.
    def whole_reply(_):
        body = {"prompt": "a", "max_tokens": 200, "ignore_eos": True}
        return server.post("/v1/completions", json=body).status_code

    with ThreadPoolExecutor(QUEUE) as pool:
        assert set(pool.map(whole_reply, range(QUEUE))) == {200}
    print(
        f"burst: {len(outcomes)} decisions and {streams.total()} streams, {streams[200]} hung up; "
        f"queues empty after {emptied:.0f} s, replicas down after {down:.0f} s"
    )


VICTIMS = {
    "Router": lambda server: psutil.Process(server.replicas("Router")[0]["pid"]),
    "HAProxy": lambda server: max(haproxies(server), key=psutil.Process.create_time),
    "controller": lambda server: server.controller(),
}
# None is a broken connection. Ray starts a new HAProxy before it has given it the routes.
FAILURES = {"Router": {None, 500, 502, 503}, "HAProxy": {None, 404, 503}, "controller": set()}


@pytest.mark.parametrize("fault", VICTIMS)
def test_service_returns_and_no_answer_changes(server, answers, fault):
    victim, engine = VICTIMS[fault](server), server.replicas("Engine")[0]["pid"]

    def replaced():
        with suppress(Exception):  # While it is away, there may be nothing to ask.
            return (now := VICTIMS[fault](server)) != victim and lives(now)

    with load(server, DECISIONS, clients=4, pause=0.2, may_break=True) as outcomes:
        until(lambda: len(outcomes) > 20, "load")
        victim.kill()
        began = time.monotonic()
        until(replaced, f"a new {fault}", 180)
        count = len(outcomes) + 20
        until(lambda: len(outcomes) > count and all(map(succeeded, outcomes[-20:])), "service", 180)
        back = time.monotonic() - began
    for outcome in filter(succeeded, outcomes):
        assert outcome.reply.json()["probabilities"] == answers[outcome.index]
    failed = Counter(one.reply and one.reply.status_code for one in outcomes if not succeeded(one))
    assert failed.keys() <= FAILURES[fault]
    assert server.get("/health").status_code == 200
    assert server.replicas("Engine")[0]["pid"] == engine
    # An old HAProxy waits for its idle connections, and our client drops those only when it calls.
    until(lambda: server.get("/health").is_success and len(haproxies(server)) == 1, "one HAProxy")
    slowest = max(outcome.seconds for outcome in outcomes)
    print(
        f"{fault}: {len(outcomes)} decisions, failed {dict(failed)}, the slowest {slowest:.1f} s; "
        f"replaced, and 20 answers in a row, after {back:.0f} s"
    )


def test_a_killed_launcher_leaves_no_process_and_frees_the_port(server):
    def port_is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", server.base_url.port)):
            return True

    family = server.family()
    (engine,) = (one for one in family if "EngineCor" in one.name())
    assert not port_is_free()
    try:
        with load(server, DECISIONS, 4, 0.2, may_break=True), open_stream(server, 16000):
            server.process.kill()
            freed = until(port_is_free, "the port", 120)
            stopped = freed + until(lambda: not lives(engine), "the engine to end", 120)
            ended = stopped + until(lambda: not any(map(lives, family)), "the rest to end", 120)
    finally:
        for left in filter(lives, family):
            print("left:", left.cmdline())
            left.kill()
    print(f"launcher: port free in {freed:.0f} s, engine gone in {stopped:.0f}, all in {ended:.0f}")
