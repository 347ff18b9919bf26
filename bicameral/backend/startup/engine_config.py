"""vLLM's config for a model, with the defaults that depend on what the model turns out to be."""

import re
from argparse import Namespace
from dataclasses import dataclass

from vllm import AsyncEngineArgs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from bicameral.backend.startup.decision_model import find_decision_model, with_format_flags
from bicameral.backend.startup.engine_args import engine_arguments
from bicameral.config.model import ModelConfig
from bicameral.config.server import MediaConfig
from bicameral.errors import ConfigError
from bicameral.model.decision_model import DecisionModel

_MULTIMODAL_LORA_BATCH = 8
"""JEV-27B-VL's makers report wrong probabilities from vLLM's LoRA path in any larger batch."""
_TOO_MANY_SEQUENCES = re.compile(r"exceeds available Mamba cache blocks \((\d+)\)")


@dataclass(frozen=True)
class EngineConfig:
    arguments: Namespace
    vllm: VllmConfig
    decision_model: DecisionModel | None


def engine_config(model: ModelConfig, media: MediaConfig) -> EngineConfig:
    if model.gpus_per_replica == 0 and not current_platform.is_cpu():
        raise ConfigError(
            "the replica is given no GPU, and this build of vLLM would take one all the same. "
            "Give it a GPU that Ray knows of, or install bicameral[cpu]",
            "gpus_per_replica",
        )
    found = _created(model, media, find_decision_model(model))
    # vLLM has just fetched the repository's newest revision, whose files may say otherwise.
    if (latest := find_decision_model(model)) != found.decision_model:
        found = _created(model, media, latest)
    adapted = model.decide.head and model.decide.head.adapter
    if adapted and found.vllm.model_config.is_multimodal_model and not _has_batch_size(model):
        return _created(_with_batch_size(model, _MULTIMODAL_LORA_BATCH), media, None)
    return found


def with_fitting_batch(model: ModelConfig, failure: ConfigError) -> ModelConfig | None:
    """The settings for another try, if vLLM's default batch was too large for a hybrid model."""
    blocks = _TOO_MANY_SEQUENCES.search(failure.message)
    if blocks is None or _has_batch_size(model):
        return None
    # A sequence needs blocks for its attention layers too.
    return _with_batch_size(model, max(1, int(blocks[1]) // 2))


def _created(model: ModelConfig, media: MediaConfig, found: DecisionModel | None) -> EngineConfig:
    arguments = engine_arguments(with_format_flags(model, found) if found else model, media)
    usage = UsageContext.OPENAI_API_SERVER
    return EngineConfig(
        arguments, AsyncEngineArgs.from_cli_args(arguments).create_engine_config(usage), found
    )


def _has_batch_size(model: ModelConfig) -> bool:
    return "max_num_seqs" in model.engine


def _with_batch_size(model: ModelConfig, size: int) -> ModelConfig:
    return model.model_copy(update={"engine": {**model.engine, "max_num_seqs": size}})
