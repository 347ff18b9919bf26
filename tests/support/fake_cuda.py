"""Run as a script: resolves models' settings with vLLM's CUDA platform, told that it has H100s.

It reads a JSON object of model configs, and prints what vLLM made of each. No kernel runs.
"""

import json
import os
import sys
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

for kernels in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{kernels}"] = ModuleType(kernels)
import torch  # noqa: E402
import vllm.platforms  # noqa: E402
from vllm.platforms.cuda import NonNvmlCudaPlatform  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402

from tests.support.forkserver import inspect_models_in_process  # noqa: E402

CLUSTER = "127.0.0.1:6399"


class H100(NonNvmlCudaPlatform):
    get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(9, 0))
    get_device_name = classmethod(lambda cls, device_id=0: "NVIDIA H100 80GB HBM3")
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 << 30)
    device_count = classmethod(lambda cls: 8)


vllm.platforms._current_platform = H100()
for question in ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8"):
    setattr(torch.ops._C, question, lambda capability: True)


def resolved(settings):
    from vllm.v1.sample.ops.topk_topp_sampler import flashinfer_sampler_supported

    from bicameral.api.check_config import checked_config
    from bicameral.backend.engine import VllmEngine
    from bicameral.backend.worker.settings import WorkerSettings
    from bicameral.errors import ConfigError

    config = checked_config({"models": [settings]})
    try:
        engine = VllmEngine(config.models[0], config.media)
    except ConfigError as error:
        return {"refused": str(error)}
    found = engine._config
    return {
        "flashinfer_sampler": flashinfer_sampler_supported(),
        "path": os.environ["PATH"],
        "ray_address": os.environ["RAY_ADDRESS"],
        "host_ip": os.environ.get("VLLM_HOST_IP"),
        "executor": found.parallel_config.distributed_executor_backend,
        "worker": found.parallel_config.worker_cls,
        "runner_v2": found.use_v2_model_runner,
        "async_scheduling": found.scheduler_config.async_scheduling,
        "cuda_graphs": found.compilation_config.cudagraph_mode.name,
        "dtype": str(found.model_config.dtype),
        "head_dtype": str(found.model_config.head_dtype),
        "rms_norm_eps": found.model_config.hf_config.rms_norm_eps,
        "memory_share": found.cache_config.gpu_memory_utilization,
        "batch_size": engine.batch_size,
        "max_batch_size": config.models[0].max_batch_size,
        **vars(WorkerSettings.read(found)),
    }


def main(asked, out):
    """As in a Serve replica: a Ray actor, inside a placement group."""
    actor = SimpleNamespace(gcs_address=CLUSTER, runtime_env=None, get_actor_id=lambda: "replica")
    results = {}
    with (
        inspect_models_in_process(),
        patch("ray.is_initialized", return_value=True),
        patch("ray.get_runtime_context", return_value=actor),
        patch("ray.util.get_current_placement_group", return_value=SimpleNamespace()),
    ):
        for name, settings in json.loads(asked).items():
            with patch.dict(os.environ):
                results[name] = resolved(settings)
    with open(out, "w") as file:  # noqa: PTH123
        json.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
