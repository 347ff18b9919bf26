"""`bicameral doctor --url` on a real engine: it passes, and each check fails with its fault."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest

from bicameral.cli.checks.run import check_server
from bicameral.config.environment import free_port
from tests.support.local_graph import local_server, scripted
from tests.support.models import INSPECTED, TINY_ENGINE
from tests.support.server import bicameral
from tests.support.steering import random_components, write_reflctrl

CHECKS = ["server", "batching", "full batch", "prefix cache", "label reads", "thought", "budget"]
CHECKS += ["steering"]
# The tiny model was never taught to answer with a letter.
ADVICE = [("label mass", "warn"), ("calibration", "skip")]


@pytest.fixture(scope="module")
def server(tiny_models, tmp_path_factory):
    reflect = write_reflctrl(tmp_path_factory.mktemp("d") / "r.pt", random_components(2, 64, 0))
    model = {
        "name": "m",
        "source": str(tiny_models.qwen),
        "engine": TINY_ENGINE | INSPECTED | {"max_num_seqs": 16},
    }
    with local_server({"models": [{**model, "steering": {"directions": {"r": reflect}}}]}) as local:
        yield local


def failures(server, reference=False):
    found = []
    asyncio.run(check_server(server.url, None, reference, None, 64, found.append))
    assert all(one.remedy for one in found if one.status == "fail")
    return {one.check for one in found if one.status == "fail"}


@contextmanager
def fault_in_worker(server, name):
    server.in_worker("m", "put_back", name)
    try:
        yield
    finally:
        server.in_worker("m", "put_back", None)


def test_a_sound_server_passes_every_check(server):
    report = json.loads(bicameral("doctor", "--url", server.url, "--reference", "--json").stdout)
    assert report["ok"]
    found = [(one["check"], one["status"]) for one in report["checks"]]
    assert found == [(check, "ok") for check in CHECKS] + ADVICE + [("reference", "ok")]


def test_a_failure_is_a_line_with_its_remedy_and_a_status_of_1(server):
    with fault_in_worker(server, "steering_does_nothing"):
        lines = bicameral("doctor", "--url", server.url, status=1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["OK"] * 7 + ["FAIL", "WARN", "SKIP"]
    assert lines[7].startswith("FAIL  steering (m): r changes nothing. Set engine.enforce_eager")


def test_a_server_that_is_not_there_fails():
    said = bicameral("doctor", "--url", f"http://127.0.0.1:{free_port()}", status=1).stdout
    assert said.startswith("FAIL  server: no answer from")


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("stock_sampler", "batching"),
        ("stale_cache", "prefix cache"),
        ("steering_reaches_neighbours", "steering"),
    ],
)
def test_a_fault_in_the_worker_is_found(server, fault, check):
    with fault_in_worker(server, fault):
        assert check in failures(server)


def test_a_fault_that_needs_over_eight_sequences_is_found_by_the_full_batch_alone(server):
    with fault_in_worker(server, "large_batches_differ"):
        assert failures(server) == {"full batch"}


def test_other_weights_are_found_by_the_reference_alone(server):
    with fault_in_worker(server, "other_weights"):
        assert failures(server, reference=True) == {"reference"}


def test_a_prefix_cache_that_ignores_steering_is_found(server):
    with patch.object(server.engines["m"].reader._worker_args, "_cache_key", lambda _: "same"):
        assert failures(server) == {"steering"}


def test_a_read_of_the_wrong_labels_is_found(server):
    reader = server.engines["m"].reader
    read = reader.read
    with patch.object(reader, "read", lambda one: read(replace(one, labels=one.labels[::-1]))):
        assert failures(server) == {"label reads"}


def test_a_budget_that_is_ignored_is_found(server):
    with patch.object(server.engines["m"].reader._worker_args, "_thought", lambda *_: None):
        assert failures(server) == {"budget"}


@pytest.mark.parametrize("reply", ["<think>so so[/THINK]done<|im_end|>", "[THINK]so<|im_end|>"])
def test_markers_that_are_not_the_models_are_found(server, reply):
    with scripted(server, "m", reply):
        assert "thought" in failures(server)


def test_the_engine_waits_for_sampled_ids_only_while_it_watches_a_thought(server):
    asked = {"messages": [{"role": "user", "content": "the hello"}], "max_tokens": 3}
    waited = []
    server.in_worker("m", "waited_for_sampled_ids")
    for fields in ({}, {"think_budget": 9}, {}, {"nowait": True}):
        server.ok("/v1/chat/completions", **asked, **fields)
        waited.append(server.in_worker("m", "waited_for_sampled_ids"))
    assert waited == [False, True, False, True]
