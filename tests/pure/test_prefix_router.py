"""Our request router, built as Serve builds it, over stand-ins for replicas."""

from types import SimpleNamespace

import pytest
from ray.serve._private.common import DeploymentHandleSource, DeploymentID, ReplicaID

from deployments.serve.prefix_router import PrefixRouter, routing_hint

ENGINE = DeploymentID("Engine", "app")
TARGET, FULL = 10, 40


async def chosen(loads, key=None, lost=()):
    router = PrefixRouter(ENGINE, DeploymentHandleSource.REPLICA, use_replica_queue_len_cache=True)
    router.initialize_state(target_load=TARGET)
    replicas = []
    for name, load in loads.items():
        replicas.append(
            SimpleNamespace(replica_id=ReplicaID(name, ENGINE), max_ongoing_requests=FULL)
        )
        router.replica_queue_len_cache.update(replicas[-1].replica_id, load)
    request = SimpleNamespace(metadata=SimpleNamespace(session_id=routing_hint(key, lost)))
    ranks = await router.choose_replicas(replicas, request)
    return ranks[0][0].replica_id.unique_id if ranks else None


@pytest.fixture
async def home():
    """The replica of "key" when all are idle."""
    return await chosen(dict.fromkeys("abc", 0), "key")


async def test_a_key_keeps_its_replica_until_that_is_busy(home):
    idle = dict.fromkeys("cba", 0)
    assert await chosen(idle | {home: TARGET - 1}, "key") == home
    assert await chosen(idle | {home: TARGET}, "key") != home
    assert len({await chosen(idle, f"key{number}") for number in range(30)}) == 3


async def test_a_call_without_a_key_goes_to_the_least_loaded():
    assert await chosen({"a": 3, "b": 1, "c": 2}) == "b"
    assert await chosen({"a": 3, "b": 1, "c": 2}, lost=["b"]) == "c"


async def test_a_lost_or_full_replica_is_never_chosen(home):
    assert await chosen(dict.fromkeys("abc", 0), "key", lost=[home]) not in (home, None)
    assert await chosen({"a": FULL, "b": 0}, "key", lost=["b"]) is None
