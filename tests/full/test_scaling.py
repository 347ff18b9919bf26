"""Models that start at zero replicas, on a cluster with three logical GPUs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import ray
from playwright.async_api import expect
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tests.support.browser import opened, press, shown_bars
from tests.support.load import load, open_stream, tiny_model, wide_question
from tests.support.server import until
from tests.support.steering import random_components, write_reflctrl

QUICK = {"upscale_delay_s": 1, "downscale_delay_s": 5, "look_back_period_s": 3}
ELASTIC = "Engine0-tiny"
LOADING_SECONDS = 500
QUESTION = wide_question(0)


@pytest.fixture(scope="module")
def server(tiny_models, on_cluster, tmp_path_factory):
    direction = tmp_path_factory.mktemp("scaling") / "reflect_dir.pt"
    write_reflctrl(direction, random_components(2, 64, seed=0))
    asleep = {**QUICK, "min_replicas": 0, "max_replicas": 1}
    elastic = {**asleep, "max_replicas": 2, "target_ongoing_requests": 3.5}
    models = [
        tiny_model(tiny_models, gpus_per_replica=0.75, autoscaling=elastic),
        tiny_model(tiny_models, {"tensor_parallel_size": 2}, name="tensor", autoscaling=asleep),
        tiny_model(tiny_models, {"pipeline_parallel_size": 2}, name="pipeline", autoscaling=asleep),
        tiny_model(tiny_models, name="unplaceable", gpus_per_replica=4, autoscaling=asleep)
        | {"engine": {"tensor_parallel_size": 4}},
    ]
    models = [
        {**model, "steering": {"directions": {"reflect": str(direction)}}} for model in models
    ]
    system1 = {**QUICK, "max_replicas": 2, "target_ongoing_requests": 3}
    others = {"max_replicas": 1}
    scaling = {
        "system1": system1,
        "router": {**system1, "downscale_delay_s": 600},
        "system2": others,
    }
    with on_cluster(
        {"models": models, "autoscaling": scaling, "timeouts": {"load_s": 150}}
    ) as graph:
        yield graph


@pytest.fixture(scope="module")
def connected(cluster):
    ray.init(cluster.address, log_to_driver=False)
    yield
    ray.shutdown()


def gpus_in_use():
    return 3 - ray.available_resources().get("GPU", 0)


@pytest.fixture(scope="module")
def answer(server, connected):
    for path in ("/health", "/v1/models", "/openapi.json", "/"):
        assert server.get(path).status_code == 200
    assert (server.details()[ELASTIC]["replicas"], gpus_in_use()) == ([], 0)
    began = time.monotonic()
    probabilities = server.decide(**QUESTION)["probabilities"]
    print(f"the first request loaded the model in {time.monotonic() - began:.0f} s")
    assert gpus_in_use() == 0.75
    return pytest.approx(probabilities, abs=1e-4)


def logprobs(server, strength, **more):
    asked = {"prompt": "a word", "max_tokens": 8, "temperature": 0, "logprobs": 0, **more}
    reply = server.ok("/v1/completions", **asked, steering={"strength": strength})
    return reply["choices"][0]["logprobs"]["token_logprobs"]


@pytest.fixture(scope="module")
def steered(server, answer):
    wanted = pytest.approx(logprobs(server, 5), abs=1e-4)
    assert logprobs(server, 0) != wanted
    return wanted


@contextmanager
def one_gpu_on_each_node():
    """Another job takes a GPU of the larger node, so two replicas cannot share a node."""
    larger = max(ray.nodes(), key=lambda node: node["Resources"].get("GPU", 0))
    place = NodeAffinitySchedulingStrategy(larger["NodeID"], soft=False)
    hold = ray.remote(num_cpus=0, num_gpus=1, scheduling_strategy=place)(lambda: time.sleep(3600))
    job = hold.remote()
    try:
        until(lambda: gpus_in_use() == 1.75, "the other job")
        yield
    finally:
        ray.cancel(job, force=True)


def test_replicas_follow_the_load_up_and_down_to_zero_and_no_stream_is_cut(server, answer, steered):
    def counts():
        return [len(server.replicas(name)) for name in (ELASTIC, "System1", "Router", "System2")]

    with one_gpu_on_each_node(), ExitStack() as streams, ThreadPoolExecutor(3) as pool:
        with load(server, [("/v1/decide", QUESTION)], clients=16) as outcomes:
            up = until(lambda: counts() == [2, 2, 2, 1], "more replicas", LOADING_SECONDS, step=2)
        assert len({replica["node_id"] for replica in server.replicas(ELASTIC)}) == 2
        assert gpus_in_use() == 2.5
        # Three are under one replica's target. Some Router has two, and sends one to each replica.
        opened = [streams.enter_context(open_stream(server, 9000)) for _ in range(3)]
        replies = [pool.submit(list, events) for events in opened]
        down = until(lambda: server.replicas(ELASTIC, "STOPPING"), "a replica to drain", step=1)
        drained = until(lambda: not server.replicas(ELASTIC, "STOPPING"), "its end", 900, step=2)
        assert drained > 20, "Serve's default would not have cut it either"
        for reply in replies:
            *_, last, usage, done = reply.result()
            assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
            assert usage["usage"]["completion_tokens"] == 9000
    for outcome in outcomes:
        assert outcome.reply.json()["probabilities"] == answer
    until(lambda: gpus_in_use() == 0 and counts()[:2] == [0, 1], "zero replicas", 120)
    assert server.get("/health").status_code == 200
    print(f"up in {up:.0f} s; down after {down:.0f} s, draining for {drained:.0f} s")


async def test_the_console_says_that_a_model_is_asleep_and_a_decision_wakes_it(server, answer):
    until(lambda: gpus_in_use() == 0, "free GPUs", 120)
    async with opened(server.url) as page:
        await expect(page.locator("#loading")).to_contain_text("tiny is not loaded")
        assert gpus_in_use() == 0
        await press(page, "Decide")
        await expect(page.locator("#loading")).to_contain_text("tiny is loading")
        assert (await shown_bars(page)).keys() == {"billing", "delivery", "login"}
        await expect(page.locator("#loading")).to_be_hidden()


@pytest.mark.parametrize(
    ("model", "bundles"), [("tensor", [{"GPU": 2}]), ("pipeline", [{"GPU": 1}, {"GPU": 1}])]
)
def test_two_ranks_take_their_bundles_and_give_the_same_answer(
    server, answer, steered, model, bundles
):
    until(lambda: gpus_in_use() == 0, "free GPUs", 120)
    assert server.decide(**QUESTION, model=model)["probabilities"] == answer
    assert logprobs(server, 5, model=model) == steered
    groups = ray.util.placement_group_table().values()
    (group,) = (group for group in groups if group["state"] == "CREATED")
    assert list(group["bundles"].values()) == bundles
    assert gpus_in_use() == 2


def test_a_request_does_not_wait_for_ever_for_gpus_that_are_not_there(server):
    error = server.refusal("/v1/decide", 503, **QUESTION, model="unplaceable")
    assert "no replica" in error["message"]
