"""The Router's view of the replicas, from a stand-in for Serve's controller."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import pytest

from bicameral.api.graph import Capacity
from bicameral.config.server import parse_config
from bicameral.errors import Unavailable
from deployments.serve import replica_status
from deployments.serve.replica_status import ReplicaWatcher


class Controller:
    def __init__(self):
        self.deployments, self.watchers = {}, []
        for name in ("Router", "System1", "System2", "Engine"):
            self.set(name, RUNNING=1)

    def set(self, name, status="HEALTHY", **states):
        self.deployments[name] = SimpleNamespace(status=status, replica_states=states)

    def status(self):
        return SimpleNamespace(applications={"app": SimpleNamespace(deployments=self.deployments)})

    def get_replica_context(self):
        return SimpleNamespace(app_name="app")

    def watcher(self, min_replicas=1, load_s=600):
        model = {"source": "m", "autoscaling": {"min_replicas": min_replicas}}
        config = parse_config({"models": [model], "timeouts": {"load_s": load_s}})
        self.watchers.append(ReplicaWatcher(config, {"m": Mock(deployment_name="Engine")}))
        return self.watchers[-1]


@pytest.fixture
async def controller():
    fake, reported = Controller(), AsyncMock(return_value=Capacity(48))
    stand_ins = {"serve": fake, "dashboard_url": lambda: None, "call": reported}
    with patch.multiple(replica_status, _PERIOD_SECONDS=0.01, _MAX_AGE_SECONDS=0, **stand_ins):
        yield fake
        for watcher in fake.watchers:
            watcher._follower.cancel()


@pytest.mark.parametrize(
    ("min_replicas", "status", "states", "counts", "down"),
    [
        (
            1,
            "UPSCALING",
            {"RUNNING": 2, "UPDATING": 1, "STARTING": 4, "STOPPING": 5},
            (3, 4, 5),
            [],
        ),
        (1, "UNHEALTHY", {"RUNNING": 1, "STARTING": 1}, (1, 1, 0), []),
        (1, "UNHEALTHY", {"STARTING": 1}, (0, 1, 0), ["m"]),
        (1, "HEALTHY", {}, (0, 0, 0), ["m"]),
        (0, "HEALTHY", {}, (0, 0, 0), []),
        (0, "DEPLOY_FAILED", {}, (0, 0, 0), ["m"]),
    ],
)
async def test_a_model_is_down_without_a_replica_unless_scaled_to_zero(
    controller, min_replicas, status, states, counts, down
):
    controller.set("Engine", status, **states)
    found = await controller.watcher(min_replicas).current()
    engine = found.engines["m"]
    assert ((engine.running, engine.starting, engine.stopping), found.down) == (counts, down)
    assert found.capacities == ({"m": Capacity(48)} if engine.running else {})


async def test_a_system_without_a_replica_is_down_too(controller):
    controller.set("System2")
    assert (await controller.watcher().current()).down == ["System2"]


async def test_a_model_that_is_down_refuses_calls_until_it_is_back(controller):
    watcher = controller.watcher()
    controller.set("Engine", "UNHEALTHY")
    with pytest.raises(Unavailable, match="m has no replica"):
        async with watcher.serving("m"):
            pass
    controller.set("Engine", RUNNING=1)
    await watcher.current()
    async with watcher.serving("m"):
        assert (await watcher.current("m")).down == []


async def waiting_call(watcher):
    began = asyncio.Event()

    async def wait():
        async with watcher.serving("m"):
            began.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(wait())
    await began.wait()
    return task


async def polled(watcher):
    for _ in range(3):
        await watcher.current()


async def test_a_waiting_call_fails_once_the_last_replica_has_stopped(controller):
    watcher = controller.watcher()
    task = await waiting_call(watcher)
    controller.set("Engine", "UNHEALTHY", STOPPING=1)  # It may still finish the call.
    await polled(watcher)
    assert not task.done()
    controller.set("Engine", "UNHEALTHY", STARTING=1)
    await polled(watcher)
    assert isinstance(task.exception(), Unavailable)


@pytest.mark.parametrize(("load_s", "fails"), [(600, False), (1e-9, True)])
async def test_a_call_waits_for_a_load_from_zero_up_to_the_timeout(controller, load_s, fails):
    controller.set("Engine", "UPSCALING", STARTING=1)
    task = await waiting_call(watcher := controller.watcher(0, load_s))
    await polled(watcher)
    assert (task.done() and isinstance(task.exception(), Unavailable)) == fails
    task.cancel()


async def test_the_last_counts_are_kept_while_the_controller_is_away(controller):
    watcher = controller.watcher()
    await watcher.current()
    controller.status = Mock(side_effect=ConnectionError)
    await polled(watcher)
    assert (await watcher.current()).engines["m"].running == 1
    with pytest.raises(Unavailable, match="controller does not answer"):
        await controller.watcher().current()
