"""Tasks under load with two Routers, and with the registry killed."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from bicameral.client import Client
from tests.support.load import load, tiny_model
from tests.support.models import EMBEDDER
from tests.support.server import running_graph, until
from tests.support.tasks import TICKETS

ASKED = {"task": "team", "state": "Where is my package?"}
DECIDE = [("/v1/decide", ASKED)]


@pytest.fixture(scope="module")
def start(tiny_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    args = {
        "models": [tiny_model(tiny_models, autoscaling={"min_replicas": 0})],
        "encoder": {"source": EMBEDDER, "cpu_threads": 1},
        "autoscaling": {"router": {"min_replicas": 2, "max_replicas": 2}},
    }
    return lambda: running_graph(folder, args)


def many_rows(mark, count):
    return [
        (f"{mark} {i} about my {'bill parcel'.split()[i % 2]}", ["billing", "delivery"][i % 2])
        for i in range(count)
    ]


def registry_pid(server):
    (replica,) = server.replicas("TaskRegistry")
    return replica["pid"]


def kill_registry(server, pid):
    """Returns once another has taken its place."""

    def replacement():
        for one in server.family():
            with suppress(psutil.NoSuchProcess):
                if one.pid != pid and "bicameral:TaskRegistry" in " ".join(one.cmdline()):
                    return one
        return None

    os.kill(pid, signal.SIGKILL)
    began = time.monotonic()
    until(replacement, "a new registry's process", step=0.05)
    # Held in its start. Otherwise it may be ready before the Routers have counted their replicas.
    (starting := replacement()).suspend()
    held = time.monotonic()
    try:
        assert server.put("/v1/tasks/team", json={}).status_code == 503
        assert server.get("/health").status_code == 200
    finally:
        starting.resume()
    began += time.monotonic() - held
    until(lambda: server.put("/v1/tasks/team", json={}).status_code == 200, "a registry", 300)
    print(f"the registry was back after {time.monotonic() - began:.0f} s")


def check(outcomes, expected):
    assert {one.reply.status_code for one in outcomes} == {200}
    for reply in (one.reply.json() for one in outcomes):
        assert reply["probabilities"] == pytest.approx(expected[reply["task_version"]], abs=1e-4)
    print(f"{len(outcomes)} decisions, the slowest in {max(one.seconds for one in outcomes):.2f} s")


def test_promotions_kills_and_a_restart_lose_nothing_and_fail_no_decision(start):
    with start() as server, Client(server.url) as client:
        client.put_task("team", question="Which team?", log={"days": 1})
        for rows in (TICKETS, [("I want to buy more", "sales")]):
            client.add_rows("team", rows)
            client.fit("team", features="encoder", promote=True)
        expected = {n: server.decide(**ASKED, task_version=n)["probabilities"] for n in (1, 2)}

        with load(server, DECIDE, 6) as outcomes:
            for number in [1, 2] * 20:
                client.promote("team", number)
                # Each has a connection of its own, so that both Routers get some.
                replies = [
                    httpx.post(f"{server.url}/v1/decide", json=ASKED, verify=False)
                    for _ in range(4)
                ]
                assert {reply.json()["task_version"] for reply in replies} == {number}
            for _ in range(6):
                assert client.feedback(client.decide(**ASKED).id, "delivery").agreed
        check(outcomes, expected)
        for router in server.replicas("Router"):
            server.await_log(f"Router {router['replica_id']}", 20)

        with load(server, DECIDE, 2, pause=0.05) as outcomes, ThreadPoolExecutor() as pool:
            acknowledged = client.add_rows("team", many_rows("first", 4000)).rows
            client.fit("team", features="encoder", wait=False)
            until(lambda: client.version("team", 3).progress > 0, "the fit to be under way")
            kill_registry(server, registry_pid(server))
            until(lambda: client.version("team", 3).status == "ready", "the fit to go on", 600)

            rows = [{"state": text, "label": label} for text, label in many_rows("second", 90_000)]
            pid, file = registry_pid(server), server.log.with_name("state") / "tasks.db"
            grown = file.stat().st_size + (2 << 20)
            upload = pool.submit(server.post, "/v1/tasks/team/rows", json={"rows": rows})
            # SQLite spills a large transaction into the file before it commits.
            until(lambda: file.stat().st_size > grown, "the upload's transaction", step=0.005)
            kill_registry(server, pid)
            assert upload.result().status_code == 503
            assert client.task("team").rows in (acknowledged, acknowledged + len(rows))
        check(outcomes, expected)
        client.promote("team", 1)
        before = client.task("team")
        assert server.replicas("Engine") == []

    with start() as server, Client(server.url) as client:
        after = client.task("team")
        assert (after.rows, after.versions, after.live) == (before.rows, before.versions, 1)
        assert client.decide(**ASKED).probabilities == pytest.approx(expected[1], abs=1e-4)
