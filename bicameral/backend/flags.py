"""From a model's config to vLLM's parsed arguments."""

import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NoReturn, get_args

import psutil
from vllm.config.lora import MaxLoRARanks
from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.platforms import current_platform
from vllm.ray.lazy_utils import is_in_ray_actor
from vllm.utils.argparse_utils import FlexibleArgumentParser

from bicameral.backend.adapters import adapter_rank, adapter_targets
from bicameral.config import MediaConfig, ModelConfig
from bicameral.errors import ConfigError

_CPU_CACHE_BYTES = 2 << 30
_GPU_MEMORY_SHARE = 0.9
_NO_HOST = "none.invalid"
"""vLLM reads an empty list of media hosts as "any host"."""


class _Parser(FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise ConfigError(message, "engine")


def set_environment(model: ModelConfig, media: MediaConfig) -> None:
    """Settings that vLLM takes only from the environment, for the processes that it spawns."""
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"  # Our worker attaches to runner V1.
    os.environ["VLLM_USE_RAY_V2_EXECUTOR_BACKEND"] = "1"  # The older one goes round our worker.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    os.environ["VLLM_MEDIA_URL_ALLOW_REDIRECTS"] = "0"  # vLLM would not check where they lead.
    os.environ["VLLM_MAX_IMAGE_PIXELS"] = str(media.max_image_pixels)
    os.environ.pop("VLLM_API_KEY", None)  # The Router checks keys.
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    if not current_platform.is_cpu():
        return
    if _eager_on_cpu(model.engine):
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


def engine_flags(model: ModelConfig, media: MediaConfig) -> dict[str, Any]:
    return {
        "scheduling_policy": "priority",
        "enable_prompt_tokens_details": True,
        **(_cpu_defaults(model) if current_platform.is_cpu() else _gpu_defaults(model)),
        **model.engine,
        **_lora_flags(model),
        "override_generation_config": {
            **(model.engine.get("override_generation_config") or {}),
            # Set here, max_tokens would be a cap and not a default.
            **model.sampling.model_dump(exclude_none=True, exclude={"max_tokens"}),
        },
        "model": model.source,
        "served_model_name": [model.name, *model.aliases],
        "worker_cls": "bicameral.backend.worker.Worker",
        "allowed_media_domains": list(media.allowed_hosts) or [_NO_HOST],
        "enable_scale_out": True,  # For the render routes.
    }


def command_line(flags: dict[str, Any], parser: ArgumentParser | None = None) -> list[str]:
    parser = parser or make_arg_parser(_Parser())
    return [word for key, value in flags.items() for word in _spell(parser, key, value)]


def engine_arguments(model: ModelConfig, media: MediaConfig) -> Namespace:
    parser = make_arg_parser(_Parser())
    arguments: Namespace = parser.parse_args(command_line(engine_flags(model, media), parser))
    validate_parsed_serve_args(arguments)
    return arguments


def _gpu_defaults(model: ModelConfig) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    if model.spans_nodes and is_in_ray_actor():
        defaults["distributed_executor_backend"] = "ray"
    if model.gpus_per_replica != "auto" and 0 < model.gpus_per_replica < 1:
        # Ray only counts a fraction. Left alone, vLLM would take the whole device.
        defaults["gpu_memory_utilization"] = round(_GPU_MEMORY_SHARE * model.gpus_per_replica, 3)
    return defaults


def _cpu_defaults(model: ModelConfig) -> dict[str, Any]:
    given = model.engine
    # Most CPUs emulate bfloat16 slowly, and a block of 128 is longer than most shared prefixes.
    defaults: dict[str, Any] = {"dtype": "float32", "block_size": 32}
    defaults["enforce_eager"] = _eager_on_cpu(given)
    if "gpu_memory_utilization" not in given:
        defaults["kv_cache_memory_bytes"] = _CPU_CACHE_BYTES
    if model.ranks > 1:
        defaults["distributed_executor_backend"] = "mp"  # vLLM's Ray executor takes no CPU ranks.
    return defaults


def _eager_on_cpu(given: dict[str, Any]) -> bool:
    """Compiling adds minutes to every start on CPU, so it must be asked for."""
    return bool(given.get("enforce_eager", "compilation_config" not in given))


def _lora_flags(model: ModelConfig) -> dict[str, Any]:
    modules = model.lora_modules
    if not modules:
        return {}
    if model.engine.get("enable_lora") is False:
        raise ConfigError("adapters are configured, so it cannot be false", "engine.enable_lora")
    # vLLM's CPU kernels give base requests the last slot's adapter, so that slot must stay empty.
    needed = len(modules) + current_platform.is_cpu()
    slots = model.engine.get("max_loras", needed)
    if current_platform.is_cpu() and slots < needed:
        raise ConfigError(
            f"must be at least {needed} on CPU, or adapters leak into base requests",
            "engine.max_loras",
        )
    folders = [Path(module["path"]) for module in modules]
    rank = max(map(adapter_rank, folders))
    flags = {
        "max_lora_rank": min(
            (size for size in get_args(MaxLoRARanks) if size >= rank), default=rank
        )
    }
    if model.decide.head and model.decide.head.no_moe_lora:
        flags["lora_target_modules"] = sorted(set().union(*map(adapter_targets, folders)))
    given = {key: model.engine[key] for key in flags.keys() & model.engine.keys()}
    return {**flags, **given, "enable_lora": True, "max_loras": slots, "lora_modules": modules}


def _spell(parser: ArgumentParser, key: str, value: Any) -> list[str]:
    flag = "--" + key.replace("_", "-")
    known = parser._option_string_actions
    # Checked here because argparse would take any unambiguous prefix for the whole flag.
    if flag not in known:
        raise ConfigError("vLLM has no such flag", f"engine.{key}")
    if value is None or value == []:
        return []
    if value is True:
        return [flag]
    if value is False:
        negation = "--no-" + flag.removeprefix("--")
        if negation not in known and known[flag].nargs != 0:
            raise ConfigError("takes a value, not false", f"engine.{key}")
        return [negation] if negation in known else []
    values = value if isinstance(value, list) and known[flag].nargs in ("+", "*") else [value]
    return [
        flag,
        *(json.dumps(one) if isinstance(one, dict | list) else str(one) for one in values),
    ]
