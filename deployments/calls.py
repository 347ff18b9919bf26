"""Calls between deployments: they carry our errors whole, and end when their caller does.

An error raised through a handle is logged with its traceback and counted as a replica's fault,
which a caller's bad input is not. So ours cross the handle as values, and only here.
"""

import asyncio
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from ray.exceptions import ActorDiedError, ActorUnavailableError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

from bicameral.errors import BicameralError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")


def carries_errors(
    method: Callable[P, Awaitable[T]],
) -> Callable[P, Awaitable[T | BicameralError]]:
    @functools.wraps(method)
    async def carrying(*args: P.args, **kwargs: P.kwargs) -> T | BicameralError:
        try:
            return await method(*args, **kwargs)
        except BicameralError as error:
            return error

    return carrying


async def result_of(response: Any, kind: type[T]) -> T:
    with _following(response):
        result = await response
    if isinstance(result, BicameralError):
        raise result
    assert isinstance(result, kind)
    return result


async def items_of(response: Any) -> AsyncGenerator[Any, None]:
    with _following(response):
        async for item in response:
            if isinstance(item, BicameralError):
                raise item
            yield item


@contextmanager
def _following(response: Any) -> Iterator[None]:
    try:
        yield
    except (asyncio.CancelledError, GeneratorExit):
        response.cancel()
        raise
    except (ActorDiedError, ActorUnavailableError, BackPressureError, DeploymentUnavailableError):
        raise Unavailable("a replica stopped or is overloaded; try again") from None
