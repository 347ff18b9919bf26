"""One replica under too many requests, malformed ones, and very many."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import median

import psutil
import pytest

from tests.support.load import load, tiny_model, wide_question
from tests.support.replies import says
from tests.support.server import running_graph, until

BATCH = 4
CAPACITY = 4 * BATCH
CHAT = {"messages": says("word"), "max_tokens": 3}
QUESTIONS = {"state": "a state", "questions": {name: {"type": "noul"} for name in "ab"}}
MIXED = [
    ("/v1/decide", wide_question(0, options=5)),
    ("/v1/systemone", QUESTIONS),
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", {**CHAT, "stream": True}),
    (
        "/v1/decisions",
        {"input": "a", "questions": [{"type": "predicate", "instructions": "Is it?"}]},
    ),
    ("/v1/decide", wide_question(1, options=3, thinking="on", think_budget=2)),
    ("/v1/messages", CHAT),
]
WRONG = [("/v1/decide", {"kind": "maybe"}), ("/v1/completions", {"prompt": [10**6]})]


@pytest.fixture(scope="module")
def server(tiny_models, tmp_path_factory):
    model = tiny_model(tiny_models, {"max_num_seqs": BATCH, "max_model_len": 512})
    with running_graph(tmp_path_factory.mktemp("endurance"), {"models": [model]}) as graph:
        yield graph


def test_ten_times_capacity_is_refused_in_each_dialect_and_service_returns(server):
    answer = server.ok(MIXED[0][0], **MIXED[0][1])["probabilities"]
    with load(server, MIXED, clients=10 * 2 * CAPACITY, pause=1) as outcomes:
        until(lambda: len(outcomes) > 3000, "load", 300)
    statuses = Counter(outcome.reply.status_code for outcome in outcomes)
    assert statuses.keys() == {200, 429}
    for outcome in outcomes:
        path, reply = MIXED[outcome.index][0], outcome.reply
        if reply.status_code == 429:
            assert (
                1 <= int(reply.headers["retry-after"]) <= max(one.seconds for one in outcomes) + 1
            )
            assert (
                "in flight" in reply.json()["detail" if "systemone" in path else "error"]["message"]
            )
        elif outcome.index == 0:
            assert reply.json()["probabilities"] == pytest.approx(answer, abs=1e-4)
    for path, body in MIXED:
        assert server.post(path, json=body).status_code == 200

    def refusals():
        return sum(s.value for s in server.samples() if s.name == "ray_bicameral_refusals_total")

    until(lambda: refusals() >= statuses[429], "the refusals in a scrape")
    for status, count in statuses.items():
        times = [one.seconds for one in outcomes if one.reply.status_code == status]
        print(f"{count} times {status}: median {median(times):.1f} s, slowest {max(times):.1f} s")


def test_schemathesis_finds_no_server_error(server, tmp_path):
    engine = server.replicas("Engine")[0]["pid"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--url", server.url, "--checks", "not_a_server_error", "--seed", "0"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "25", "--request-timeout", "120"]
    command += ["--suppress-health-check", "all", "--no-shrink", "--no-color"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-20000:]
    assert server.replicas("Engine")[0]["pid"] == engine
    print(run.stdout[run.stdout.index("SUMMARY") :])


def test_memory_stays_flat_over_ten_thousand_requests(server):
    processes = {
        name: psutil.Process(one["replicas"][0]["pid"]) for name, one in server.details().items()
    }
    processes["vLLM"] = max(processes["Engine"].children(), key=lambda p: p.memory_info().rss)
    (processes["proxy"],) = (one for one in server.family() if one.name() == "haproxy")

    def mebibytes():
        # Not the resident size, which grows as a process touches more of Ray's shared store.
        memories = {name: process.memory_info() for name, process in processes.items()}
        return {name: (memory.rss - memory.shared) / (1 << 20) for name, memory in memories.items()}

    with load(server, MIXED + WRONG, clients=4) as outcomes:
        until(lambda: len(outcomes) > 1000, "the warm-up", 200)
        before = mebibytes()
        until(lambda: len(outcomes) > 11000, "10,000 requests", 600)
        after = mebibytes()
    statuses = {(one.index >= len(MIXED), one.reply.status_code) for one in outcomes}
    assert statuses == {(False, 200), (True, 400)}
    growth = {name: round(after[name] - before[name], 1) for name in before}
    print(f"growth in MiB: {growth}, from {sum(before.values()):.0f}")
    assert max(growth.values()) < 10  # A leak of a kibibyte for each request would show.
