"""This machine's GPUs, and whether the installed vLLM can use them. Neither is imported."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version

from bicameral.config.types import MEBIBYTE


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    memory: int


def find_gpus() -> list[Gpu]:
    """Raises OSError if the driver is installed and does not answer."""
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["--query-gpu=name,driver_version,memory.total", "--format=csv,noheader,nounits"]
    try:
        run = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise OSError("nvidia-smi does not answer") from None
    if run.returncode:
        raise OSError(f"nvidia-smi says: {run.stdout or run.stderr}".strip())
    rows = (line.rsplit(", ", 2) for line in run.stdout.splitlines())
    # A GPU that shares the host's memory reports none of its own.
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return [
        Gpu(name, driver, int(size) * MEBIBYTE if size.isdecimal() else host)
        for name, driver, size in rows
    ]


def is_cpu_build() -> bool:
    names = packages_distributions().get("vllm", ())
    return any("cpu" in name or "cpu" in version(name) for name in names)


def serves_on_gpu() -> bool:
    with suppress(OSError):  # `bicameral doctor` reports a driver that does not answer.
        return bool(find_gpus()) and not is_cpu_build()
    return False
