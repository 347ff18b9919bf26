"""Detects a frozen engine, which passes vLLM's own health check."""

import asyncio
import time
from contextlib import suppress

import psutil
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.errors import EngineLost

_MIN_MISSES = 3
"""More than one, so that a pause of this process is not blamed on the engine."""
_MIN_CPU_SECONDS = 1.0


class Watchdog:
    """Keeps one ping in flight to the engine's loop, which answers it between steps."""

    def __init__(self, llm: AsyncLLM, stall_seconds: float) -> None:
        self._llm = llm
        self._stall_seconds = stall_seconds
        self._misses, self._spent = 0, 0.0
        self._send_ping()

    async def check(self) -> None:
        await self._llm.check_health()
        if self._ping.done():
            self._ping.result()
            self._send_ping()
            return
        self._misses += 1
        # On a CPU a step can take minutes, so CPU use counts as progress. A hung GPU step spins.
        if current_platform.is_cpu() and (spent := _cpu_seconds()) > self._spent + _MIN_CPU_SECONDS:
            self._since, self._spent = time.monotonic(), spent
        if self._misses >= _MIN_MISSES and time.monotonic() > self._since + self._stall_seconds:
            # Its requests then fail at once, and are free to go to another replica.
            for process in _engine_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise EngineLost(f"the engine has been frozen for {self._stall_seconds:g} s")

    def _send_ping(self) -> None:
        self._ping = asyncio.ensure_future(self._llm.is_sleeping())
        self._since, self._misses, self._spent = time.monotonic(), 0, 0.0


def _engine_processes() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _cpu_seconds() -> float:
    total = 0.0
    for process in _engine_processes():
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total
