"""Calls between deployments, with cancellation, and retries on another replica if one is lost.

Our errors cross the handle as return values. Serve would log a raised one with its traceback and
count it as a replica's failure, even if it is only a client's bad input.
"""

import asyncio
import functools
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from ray import serve
from ray.exceptions import ActorDiedError, ActorUnavailableError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from bicameral.errors import BicameralError, EngineLost, Unavailable
from deployments.serve.prefix_router import routing_hint

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 3
_STOPPED = "a replica stopped; try again"
logger = logging.getLogger("ray.serve")


def as_value(error: BicameralError) -> BicameralError:
    if isinstance(error, EngineLost):
        error.replica = serve.get_replica_context().replica_id.unique_id
    return error


def returns_errors(
    method: Callable[P, Awaitable[T]],
) -> Callable[P, Awaitable[T | BicameralError]]:
    @functools.wraps(method)
    async def returning(*args: P.args, **kwargs: P.kwargs) -> T | BicameralError:
        try:
            return await method(*args, **kwargs)
        except BicameralError as error:
            return as_value(error)

    return returning


async def call(
    method: DeploymentHandle,
    kind: type[T],
    *args: Any,
    affinity: str | None = None,
    attempts: int = _ATTEMPTS,
) -> T:
    """A call that changes something is not safe to make again, and must have one attempt."""
    lost: list[str] = []
    for _ in range(attempts):
        response = _routed(method, affinity, lost).remote(*args)
        try:
            with _cancelling(response):
                result = await response
        except (ActorDiedError, ActorUnavailableError):
            result = EngineLost(_STOPPED)
        if isinstance(result, EngineLost):
            logger.warning("A replica of %s was lost during a call", method.deployment_name)
            lost.append(result.replica)
        elif isinstance(result, BicameralError):
            raise result
        else:
            assert isinstance(result, kind)
            return result
    raise Unavailable(_STOPPED)


async def stream(
    method: DeploymentHandle, *args: Any, affinity: str | None = None
) -> AsyncGenerator[Any, None]:
    """Retried only if the engine never got the request, which may be what stopped the engine."""
    lost: list[str] = []
    for _ in range(_ATTEMPTS):
        response = _routed(method, affinity, lost).remote(*args)
        try:
            with _cancelling(response):
                async for item in response:
                    if isinstance(item, BicameralError):
                        raise item
                    yield item
            return
        except EngineLost as error:
            lost.append(error.replica)
        except (ActorDiedError, ActorUnavailableError):
            break
    raise Unavailable(_STOPPED)


def _routed(method: DeploymentHandle, affinity: str | None, lost: list[str]) -> DeploymentHandle:
    return method.options(session_id=routing_hint(affinity, lost)) if affinity or lost else method


@contextmanager
def _cancelling(response: Any) -> Iterator[None]:
    try:
        yield
    except (asyncio.CancelledError, GeneratorExit):
        response.cancel()
        raise
    except (BackPressureError, DeploymentUnavailableError):
        raise Unavailable("a deployment failed to start, or is overloaded") from None
