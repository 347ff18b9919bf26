"""Checks of this machine: the driver, CUDA, a compiler, ports and memory."""

import os
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bicameral.cli.checks.result import CheckResult, failed, verdict
from bicameral.config.environment import check_port
from bicameral.config.hardware import Gpu
from bicameral.config.model import ModelConfig
from bicameral.errors import ConfigError

_MIN_DRIVER = 580
"""The first that runs CUDA 13, which vLLM's wheel is built for."""
_GRAPH_BYTES = 2.0e9
_REPLICA_BYTES = 2.0e9
"""What Ray with the light deployments, and each Engine without its model, take on a CPU."""
_GPU_HEADROOM = 2.0e9
"""For activations, CUDA graphs and the smallest useful cache."""


@dataclass(frozen=True)
class MemoryNeeds:
    """What one replica of a model needs, in bytes."""

    model: ModelConfig
    weights: int
    cache: int
    gpu_share: float


def check_driver(gpus: Sequence[Gpu]) -> CheckResult:
    if not gpus:
        return CheckResult("driver", "skip", "there is no NVIDIA GPU")
    return verdict(
        "driver",
        int(gpus[0].driver.partition(".")[0]) >= _MIN_DRIVER,
        f"{gpus[0].driver}, with {len(gpus)} x {gpus[0].name}",
        f"Install driver {_MIN_DRIVER} or later, which CUDA 13 needs",
    )


def check_cuda(gpus: Sequence[Gpu], cpu_build: bool) -> CheckResult:
    if cpu_build and not gpus:
        return CheckResult("cuda", "skip", "vLLM is the CPU build")
    if cpu_build:
        remedy = "Install the gpu extra: make install DEVICE=gpu"
        return failed("cuda", "vLLM is the CPU build, and the machine has a GPU", remedy)
    if not gpus:
        remedy = "Install the driver, or the cpu extra: make install DEVICE=cpu"
        return failed("cuda", "vLLM is the GPU build, and the machine has no GPU", remedy)
    import torch

    return verdict(
        "cuda",
        torch.cuda.is_available(),
        f"torch is built for CUDA {torch.version.cuda}, and sees {torch.cuda.device_count()} GPUs",
        "Check the driver and CUDA_VISIBLE_DEVICES, and that a container was given the GPUs",
    )


def check_compiler(on_gpu: bool, compiles: bool) -> CheckResult:
    """Triton builds its GPU launchers with a C compiler, and torch.compile CPU code with C++."""
    if not (on_gpu or compiles):
        return CheckResult("compiler", "skip", "nothing is compiled on an eager CPU")
    variable, default = ("CC", ["gcc", "clang"]) if on_gpu else ("CXX", ["g++"])
    names = [os.environ[variable]] if variable in os.environ else default
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        remedy = f"Install {default[0]}, or set {variable}"
        return failed("compiler", f"there is no {' or '.join(names)}", remedy)
    header = Path(sysconfig.get_paths()["include"], "Python.h")
    if not header.is_file():
        return failed("compiler", f"{header} is missing", "Install Python's development headers")
    return CheckResult("compiler", "ok", found)


def check_ports(host: str, port: int) -> Iterator[CheckResult]:
    try:
        check_port(host, port, "http_options")
        yield CheckResult("api port", "ok", f"{host}:{port} is free")
    except ConfigError as error:
        yield failed("api port", error.message, "End what listens there, or change http_options")
    try:
        check_port("127.0.0.1", 8265, "")
        yield CheckResult("dashboard port", "ok", "8265 is free")
    except ConfigError:
        remedy = "Ray will take the next free port; /v1/status names it"
        yield CheckResult("dashboard port", "warn", "8265 is taken", remedy)


def check_host_memory(all_needs: Sequence[MemoryNeeds], available: int) -> CheckResult:
    needed = _GRAPH_BYTES + sum(
        (one.weights + (one.cache + _REPLICA_BYTES) * one.model.ranks)
        * max(1, one.model.autoscaling.min_replicas)
        for one in all_needs
    )
    return verdict(
        "memory",
        needed <= available,
        f"about {needed / 1e9:.1f} GB is needed, and {available / 1e9:.1f} GB is available",
        "Choose a smaller model, lower engine.kv_cache_memory_bytes, or free some memory",
    )


def check_gpu_memory(needs: MemoryNeeds, gpus: Sequence[Gpu]) -> CheckResult:
    model = needs.model
    if model.ranks > len(gpus) and not model.spans_nodes:
        detail = f"it has {model.ranks} ranks, and the machine has {len(gpus)} GPUs"
        return failed("memory", detail, "Lower engine.tensor_parallel_size")
    shards = model.ranks // model.engine.get("data_parallel_size", 1)
    needed = needs.weights / shards + needs.cache + _GPU_HEADROOM
    allowed = min(gpu.memory for gpu in gpus) * needs.gpu_share
    return verdict(
        "memory",
        needed <= allowed,
        f"about {needed / 1e9:.1f} GB is needed on each GPU, and it may use {allowed / 1e9:.1f} GB",
        "Raise engine.tensor_parallel_size or gpus_per_replica, or choose a quantised model",
    )
