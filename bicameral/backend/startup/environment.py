"""The settings that vLLM reads only from environment variables."""

import os
import sys
from pathlib import Path

import psutil
import ray
from vllm import envs
from vllm.platforms import current_platform
from vllm.ray.lazy_utils import is_in_ray_actor

from bicameral.backend.patching import require
from bicameral.config.model import ModelConfig
from bicameral.config.server import MediaConfig
from bicameral.errors import ConfigError

_NETWORK_FLAGS = {"kv_transfer_config", "ec_transfer_config", "nnodes"}
_NETWORK_FLAGS |= {"data_parallel_address", "data_parallel_backend"}
"""With one of these, the engine talks to other machines."""


def set_environment(model: ModelConfig, media: MediaConfig) -> None:
    forced = {
        "VLLM_USE_V2_MODEL_RUNNER": "0",  # Our worker attaches to runner V1.
        "VLLM_USE_RAY_V2_EXECUTOR_BACKEND": "1",  # The V1 executor bypasses our worker.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",  # vLLM would not check where they lead.
        "VLLM_MAX_IMAGE_PIXELS": str(media.max_image_pixels),
    }
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It compiles at start, with the CUDA toolkit.
    }
    for name in forced | defaults:
        require(envs, name)
    os.environ.update({**defaults, **os.environ, **forced})
    os.environ.pop("VLLM_API_KEY", None)  # The Router checks keys.
    # Kernels that compile at start look for `ninja`, also when our environment is not activated.
    path = [*os.get_exec_path(), str(Path(sys.executable).parent)]
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys(path))
    if is_in_ray_actor():
        # The engine's process would inherit "local", and start a second cluster for its ranks.
        os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    if not (model.spans_nodes or model.engine.keys() & _NETWORK_FLAGS):
        # Ranks listen for each other without any key.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if current_platform.is_cpu():
        _set_cpu_environment(model)


def _set_cpu_environment(model: ModelConfig) -> None:
    if model.eager_on_cpu:
        # vLLM would still compile parts of its sampler, at the first request, with a C++ compiler.
        os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
    if os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind") != "nobind":
        if model.cpu_threads:
            raise ConfigError("VLLM_CPU_OMP_THREADS_BIND already sets the threads", "cpu_threads")
        return
    cores = min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or 1)
    os.environ["OMP_NUM_THREADS"] = str(model.cpu_threads or max(1, cores // model.ranks))
    # With no cores to bind, the worker needs no process of its own.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
