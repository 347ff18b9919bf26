"""Calls between deployments, on a stand-in for Serve's handle."""

import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from ray.exceptions import ActorDiedError
from ray.serve.exceptions import BackPressureError

from bicameral.errors import ENGINE_STOPPED, BadRequest, EngineLost, Unavailable
from deployments.serve.retries import call, returns_errors, stream

NEVER = object()


class Response:
    def __init__(self, items):
        self.items, self.cancelled = items, False

    async def __aiter__(self):
        for item in self.items:
            if item is NEVER:
                await asyncio.Event().wait()
            if isinstance(item, ActorDiedError | BackPressureError):
                raise item
            yield item

    def __await__(self):
        return anext(aiter(self)).__await__()

    def cancel(self):
        self.cancelled = True


class Handle:
    """Gives one list of items to each attempt, and records the attempt's routing hint."""

    deployment_name = "Engine"

    def __init__(self, *attempts):
        self.responses, self.hints, self._hint = list(map(Response, attempts)), [], None

    def options(self, session_id):
        self._hint = session_id
        return self

    def remote(self, *_):
        self.hints.append(self._hint)
        return self.responses[len(self.hints) - 1]


def lost(replica):
    error = EngineLost(ENGINE_STOPPED)
    error.replica = replica
    return error


async def test_a_call_goes_on_to_a_replica_that_it_has_not_lost():
    handle = Handle([lost("a")], [lost("b")], [7])
    assert await call(handle, int, affinity="key") == 7
    assert handle.hints == ["key", "key a", "key a b"]


async def test_a_call_is_made_three_times_at_most():
    handle = Handle([ActorDiedError()], [lost("a")], [ActorDiedError()], [7])
    with pytest.raises(Unavailable, match="a replica stopped"):
        await call(handle, int)
    assert len(handle.hints) == 3


@pytest.mark.parametrize(
    ("outcome", "raised"),
    [(BadRequest("no", "state"), BadRequest), (BackPressureError(1, 1), Unavailable)],
)
async def test_other_failures_are_not_retried(outcome, raised):
    with pytest.raises(raised):
        await call(Handle([outcome], [7]), int)


async def test_a_stream_is_retried_only_if_the_engine_never_got_it():
    assert [item async for item in stream(Handle([lost("a")], [1, 2]))] == [1, 2]
    for attempt in ([ActorDiedError()], [1, ActorDiedError()]):
        handle = Handle(attempt, [1, 2])
        with pytest.raises(Unavailable):
            [item async for item in stream(handle)]
        assert len(handle.hints) == 1


async def test_a_caller_that_leaves_cancels_the_call_or_the_stream():
    handle = Handle([NEVER], [1, NEVER])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(handle, int), 0.01)
    items = stream(handle)
    await anext(items)
    await items.aclose()
    assert [response.cancelled for response in handle.responses] == [True, True]


async def test_our_errors_are_returned_and_a_lost_engine_names_its_replica():
    @returns_errors
    async def fail(error):
        raise error

    context = SimpleNamespace(replica_id=SimpleNamespace(unique_id="here"))
    with patch("ray.serve.get_replica_context", return_value=context):
        assert (await fail(EngineLost(ENGINE_STOPPED))).replica == "here"
    assert (await fail(BadRequest("no", "state"))).param == "state"
    with pytest.raises(KeyError):
        await fail(KeyError())
