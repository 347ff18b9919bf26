"""Reads a file in a process of its own, which is ended if it costs more than its size explains.

A small file can unpack to gigabytes in many ways, and a thread can be neither measured nor stopped.
"""

import asyncio
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE
from typing import TypeVar, cast

import psutil

from bicameral.config.types import MEBIBYTE
from bicameral.errors import BicameralError, TooLarge

T = TypeVar("T")

_BASE_MEBIBYTES, _MEMORY_FACTOR = 256, 100
_BASE_SECONDS, _SECONDS_PER_MEBIBYTE = 20, 30
_POLL_SECONDS = 0.02


async def read_bounded(read: Callable[[], T], size: int, max_memory: int) -> T:
    """`read` must pickle. `size` is that of its file."""
    memory = _BASE_MEBIBYTES * MEBIBYTE + min(_MEMORY_FACTOR * size, max_memory)
    seconds = _BASE_SECONDS + _SECONDS_PER_MEBIBYTE * size // MEBIBYTE
    # Not asyncio's, since uvloop would fork this process with all of its threads' locks.
    process = psutil.Popen([sys.executable, "-m", __name__], stdin=PIPE, stdout=PIPE)
    talk = asyncio.create_task(asyncio.to_thread(process.communicate, pickle.dumps(read)))
    try:
        while not (await asyncio.wait([talk], timeout=_POLL_SECONDS))[0]:
            with suppress(psutil.NoSuchProcess):
                _check(process, memory, seconds)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if process.returncode:
        raise RuntimeError(f"the process that read a file ended with {process.returncode}")
    result = await asyncio.to_thread(pickle.loads, talk.result()[0])
    if isinstance(result, BicameralError):
        raise result
    return cast(T, result)


def _check(process: psutil.Process, memory: int, seconds: int) -> None:
    remedy = "for a file of its size; send it in parts, or as plain CSV"
    if process.memory_info().rss > memory:
        raise TooLarge(f"the file needs over {memory // MEBIBYTE} MiB, the limit {remedy}", "body")
    if sum(process.cpu_times()[:2]) > seconds:
        raise TooLarge(f"the file takes over {seconds} s to read, the limit {remedy}", "body")


def _main() -> None:
    reply, sys.stdout = sys.stdout.buffer, sys.stderr  # A library may print.
    try:
        result = pickle.load(sys.stdin.buffer)()
    except BicameralError as error:
        result = error
    pickle.dump(result, reply)
    reply.flush()


if __name__ == "__main__":
    _main()
