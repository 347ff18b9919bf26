"""From a model's config to vLLM's parsed arguments."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NoReturn, get_args

from vllm.config.lora import MaxLoRARanks
from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.platforms import current_platform
from vllm.ray.lazy_utils import is_in_ray_actor
from vllm.transformers_utils.repo_utils import any_pattern_in_repo_files, is_mistral_model_repo
from vllm.utils.argparse_utils import FlexibleArgumentParser

from bicameral.backend.startup.failures import with_config_keys
from bicameral.backend.startup.lora import adapter_rank, adapter_targets
from bicameral.config.model import ModelConfig
from bicameral.config.server import MediaConfig
from bicameral.errors import ConfigError

_CPU_CACHE_BYTES = 2 << 30
_GPU_MEMORY_SHARE = 0.9
_FORMAT_FLAGS = {"tokenizer_mode", "config_format", "load_format"}
_STEP_FLAGS = {"scheduler_cls", "long_prefill_token_threshold"}
_STEP_FLAGS |= {"max_num_batched_tokens", "max_num_scheduled_tokens"}
"""With one of these, the operator has chosen the size of a step."""
_NO_HOST = "none.invalid"
"""vLLM reads an empty list of media hosts as "any host"."""


class _Parser(FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise ConfigError(with_config_keys(message.removeprefix("argument ")))


def engine_flags(model: ModelConfig, media: MediaConfig) -> dict[str, Any]:
    return {
        "scheduling_policy": "priority",
        "enable_prompt_tokens_details": True,
        **(_cpu_defaults(model) if current_platform.is_cpu() else _gpu_defaults(model)),
        **_mistral_defaults(model),
        **model.engine,
        **_float32_logits(model),
        **_lora_flags(model),
        "override_generation_config": {
            **(model.engine.get("override_generation_config") or {}),
            # Set here, max_tokens would be a cap and not a default.
            **model.sampling.model_dump(exclude_none=True, exclude={"max_tokens"}),
        },
        "model": model.source,
        "served_model_name": [model.name, *model.aliases],
        "worker_cls": "bicameral.backend.worker.worker.Worker",
        "allowed_media_domains": list(media.allowed_hosts) or [_NO_HOST],
        "enable_scale_out": True,  # For the render routes.
    }


def command_line(flags: dict[str, Any], parser: ArgumentParser | None = None) -> list[str]:
    parser = parser or make_arg_parser(_Parser())
    return [word for key, value in flags.items() for word in _cli_args(parser, key, value)]


def engine_arguments(model: ModelConfig, media: MediaConfig) -> Namespace:
    parser = make_arg_parser(_Parser())
    arguments: Namespace = parser.parse_args(command_line(engine_flags(model, media), parser))
    validate_parsed_serve_args(arguments)
    return arguments


def _gpu_defaults(model: ModelConfig) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    if model.ranks > 1:
        # Inside a placement group vLLM would always choose Ray, which needs a bundle for each rank.
        across_nodes = model.spans_nodes and is_in_ray_actor()
        defaults["distributed_executor_backend"] = "ray" if across_nodes else "mp"
    if model.shares_gpu:
        # Ray only counts a fraction. Left alone, vLLM would take the whole device.
        share = _GPU_MEMORY_SHARE * float(model.gpus_per_replica)
        defaults["gpu_memory_utilization"] = round(share, 3)
    return defaults


def defaults_head_dtype(model: ModelConfig) -> bool:
    given = model.engine.get("hf_overrides") or {}
    return not current_platform.is_cpu() and "head_dtype" not in given


def _float32_logits(model: ModelConfig) -> dict[str, Any]:
    """A logit in bfloat16 is rounded by up to an eighth, which moves a probability by 0.06."""
    if not defaults_head_dtype(model):
        return {}
    return {"hf_overrides": {**(model.engine.get("hf_overrides") or {}), "head_dtype": "float32"}}


def _mistral_defaults(model: ModelConfig) -> dict[str, Any]:
    """Mistral's repositories hold two formats. vLLM prefers the one that decisions cannot use."""
    revision = model.engine.get("revision")
    if not model.decide.enabled or not is_mistral_model_repo(model.source, revision):
        return {}
    has_both = all(
        any_pattern_in_repo_files(model.source, [pattern], revision)
        for pattern in ("config.json", "model*.safetensors")
    )
    chosen = any(model.engine.get(flag) == "mistral" for flag in _FORMAT_FLAGS)
    formats = {"config_format": "hf", "load_format": "hf", "ignore_patterns": ["consolidated*"]}
    return {"tokenizer_mode": "hf", **(formats if has_both and not chosen else {})}


def _cpu_defaults(model: ModelConfig) -> dict[str, Any]:
    given = model.engine
    # Most CPUs emulate bfloat16 slowly, and a block of 128 is longer than most shared prefixes.
    defaults: dict[str, Any] = {"dtype": "float32", "block_size": 32}
    defaults["enforce_eager"] = model.eager_on_cpu
    if not given.keys() & _STEP_FLAGS:
        defaults["scheduler_cls"] = "bicameral.backend.scheduler.FairScheduler"
    if "gpu_memory_utilization" not in given:
        defaults["kv_cache_memory_bytes"] = _CPU_CACHE_BYTES
    if model.ranks > 1:
        defaults["distributed_executor_backend"] = "mp"  # vLLM's Ray executor takes no CPU ranks.
    return defaults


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
        problem = f"must be at least {needed} on CPU, or adapters leak into base requests"
        raise ConfigError(problem, "engine.max_loras")
    folders = [Path(module["path"]) for module in modules]
    rank = max(map(adapter_rank, folders))
    sizes = (size for size in get_args(MaxLoRARanks) if size >= rank)
    flags = {"max_lora_rank": min(sizes, default=rank)}
    if model.decide.head and model.decide.head.no_moe_lora:
        flags["lora_target_modules"] = sorted(set().union(*map(adapter_targets, folders)))
    given = {key: model.engine[key] for key in flags.keys() & model.engine.keys()}
    return {**flags, **given, "enable_lora": True, "max_loras": slots, "lora_modules": modules}


def _cli_args(parser: ArgumentParser, key: str, value: Any) -> list[str]:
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
    return [flag, *(json.dumps(v) if isinstance(v, dict | list) else str(v) for v in values)]
