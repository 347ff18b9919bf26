"""Runs calls concurrently, and cancels the rest when one fails."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Raises the first failure itself, because error handlers do not look inside a group."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def fan_out(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    async with task_group() as group:
        # Waiting here, and not at the group's exit, leaves no stale cancel request on Python 3.11.
        return [await task for task in [group.create_task(call) for call in calls]]
