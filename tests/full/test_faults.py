"""Two Engine replicas on two nodes, and each thing that can be killed under them."""

import json
import os
import re
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.load import load, open_stream, tiny_model, wide_question
from tests.support.server import lives, until
from tests.support.tasks import MOOD_TASK

STALL_SECONDS = 10
RECOVERY_SECONDS = 400
DECISIONS = [
    *(("/v1/decide", wide_question(number)) for number in range(4)),
    ("/v1/decide", wide_question(4, options=40, strategy="tournament")),
    ("/v1/decide", wide_question(5, thinking="on", think_budget=4)),
]


def write_task(folder, options):
    task = {**MOOD_TASK, "model": "tiny", "options": options}
    task["answerer"] = {**task["answerer"], "prompt": "chat", "examples": [], "bias": [9, 0]}
    shutil.rmtree(folder / "mood", ignore_errors=True)
    (folder / "mood").mkdir()
    (folder / "mood/task.json").write_text(json.dumps(task))


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    write_task(folder := tmp_path_factory.mktemp("tasks"), ["happy", "sad"])
    return folder


@pytest.fixture(scope="module")
def server(tiny_models, on_cluster, tasks):
    two = {"min_replicas": 2, "max_replicas": 2}
    model = tiny_model(
        tiny_models,
        {"enable_log_requests": True},
        autoscaling={**two, "target_ongoing_requests": 6},
        decide={"tasks": str(tasks)},
    )
    args = {"autoscaling": {"system1": two}, "timeouts": {"stall_s": STALL_SECONDS}}
    with on_cluster({"models": [model], **args}) as graph:
        yield graph


@pytest.fixture(scope="module")
def answers(server):
    return [server.ok(path, **body)["probabilities"] for path, body in DECISIONS]


def engine_process(replica):
    family = psutil.Process(replica["pid"]).children(recursive=True)
    cores = [process for process in family if "EngineCor" in process.name()]
    assert len(cores) == 1, (replica["pid"], [process.name() for process in family])
    return cores[0]


def light_processes(server):
    callers = (one for name in ("Router", "System1", "System2") for one in server.replicas(name))
    return [server.controller(), *(psutil.Process(one["pid"]) for one in callers)]


def has_torch(process):
    return any("libtorch" in region.path for region in process.memory_maps())


def reads_by_replica(server, least, action):
    def count():
        return Counter(re.findall(r"Engine pid=(\d+).*Added request", server.log.read_text()))

    time.sleep(2)  # Earlier lines are still on their way to the log.
    before = count()
    action()
    until(lambda: (count() - before).total() >= least, "the reads in the log")
    return sorted((count() - before).values())


def test_the_replicas_are_on_two_nodes_and_the_router_on_the_head(server, cluster):
    nodes = {replica["node_id"] for replica in server.replicas("Engine")}
    assert nodes == {node.node_id for node in cluster.worker_nodes}
    assert server.replicas("Router")[0]["node_id"] == cluster.head_node.node_id


def test_a_repeated_question_finds_its_cache_and_questions_spread(server):
    def ask_all():
        for state in "abc":
            usages = [server.decide(**wide_question(100 + n, state))["usage"] for n in range(20)]
            shares = [usage["cached_tokens"] / usage["prompt_tokens"] for usage in usages]
            assert (min(shares) > 0.7) if state != "a" else (max(shares) < 0.3)

    assert len(reads_by_replica(server, 60, ask_all)) == 2


def test_the_groups_of_a_tournament_spread(server):
    # Few enough at a time that none spills over.
    asked = [wide_question(200 + n, options=64, strategy="tournament") for n in range(5)]
    splits = [reads_by_replica(server, 5, lambda one=one: server.decide(**one)) for one in asked]
    assert [2, 3] in splits or splits.count([1, 4]) >= 2


def test_a_busy_replica_spills_over(server):
    def crowd():
        asked = [
            wide_question(300, f"{n} " * 300) | {"layout": "question_first"} for n in range(48)
        ]
        with ThreadPoolExecutor(24) as pool:
            list(pool.map(lambda one: server.decide(**one), asked))

    assert len(reads_by_replica(server, 48, crowd)) == 2


def kill_node(cluster, replica):
    (node,) = (node for node in cluster.worker_nodes if node.node_id == replica["node_id"])
    cluster.remove_node(node, allow_graceful=False)
    cluster.add_node(num_gpus=1)


FAULTS = {
    "engine process": ("Engine", lambda cluster, replica: engine_process(replica).kill()),
    "frozen engine": ("Engine", lambda cluster, replica: engine_process(replica).suspend()),
    "Engine replica": ("Engine", lambda cluster, replica: os.kill(replica["pid"], signal.SIGKILL)),
    "System1 replica": (
        "System1",
        lambda cluster, replica: os.kill(replica["pid"], signal.SIGKILL),
    ),
    "worker node": ("Engine", kill_node),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_with_a_second_replica_no_decision_fails_or_changes(server, cluster, answers, fault):
    deployment, strike = FAULTS[fault]
    victim = server.replicas(deployment)[0]
    family = [own := psutil.Process(victim["pid"]), *own.children(recursive=True)]

    def running():
        return {replica["replica_id"] for replica in server.replicas(deployment)}

    with load(server, DECISIONS, clients=6) as outcomes:
        until(lambda: len(outcomes) > 30, "load")
        began = time.monotonic()
        strike(cluster, victim)
        until(lambda: victim["replica_id"] not in running(), "Serve to notice", 120)
        noticed, count = time.monotonic() - began, len(outcomes)
        until(lambda: len(outcomes) > count + 30, "decisions after the fault", 120)
        assert server.get("/health").status_code == 200
    until(lambda: len(running()) == 2, "a new replica", RECOVERY_SECONDS)
    recovered = time.monotonic() - began

    for outcome in outcomes:
        assert outcome.reply.status_code == 200, outcome.reply.text
        assert outcome.reply.json()["probabilities"] == pytest.approx(
            answers[outcome.index], abs=1e-4
        )
    until(lambda: not any(map(lives, family)), "the old replica's processes to end")
    assert not any(map(has_torch, light_processes(server)))
    slowest = max(outcome.seconds for outcome in outcomes)
    print(
        f"{fault}: {len(outcomes)} decisions, the slowest {slowest:.1f} s; "
        f"noticed in {noticed:.0f} s, replaced in {recovered:.0f} s"
    )


def test_with_no_replica_left_streams_and_requests_fail_clearly_and_service_returns(server, tasks):
    assert server.decide(task="mood", state="a")["choice"] == "happy"
    write_task(tasks, ["sad", "happy"])  # As a second `bicameral fit` would.
    until(lambda: server.decide(task="mood", state="a")["choice"] == "sad", "the changed folder")
    first, second = server.replicas("Engine")
    # Each goes to the replica with the least load, so there is one on each.
    with open_stream(server, 16000) as one, open_stream(server, 16000) as other:
        began = time.monotonic()
        engine_process(first).kill()
        os.kill(second["pid"], signal.SIGKILL)
        for events in (one, other):
            *_, failure, last = events
            assert (failure["error"]["code"], last) == (503, "[DONE]")
    for path, body in [DECISIONS[0], ("/v1/completions", {"prompt": "a"})]:
        refused = server.post(path, json=body)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    until(lambda: server.get("/health").status_code == 503, "health to fail")
    failed = time.monotonic() - began
    assert "tiny" in server.get("/health").text
    until(lambda: server.get("/health").status_code == 200, "health", RECOVERY_SECONDS)
    print(f"no replica: 503 within {failed:.0f} s, serving after {time.monotonic() - began:.0f} s")

    # The new replicas started with another folder on the disk, which is no concern of theirs.
    assert {server.decide(task="mood", state="a")["choice"] for _ in range(100)} == {"sad"}
