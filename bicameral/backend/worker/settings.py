"""What the Engine tells our worker about the model, through vLLM's config."""

from dataclasses import asdict, dataclass
from typing import Self

import torch
from vllm.config import ModelConfig as VllmModelConfig
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.transformers_utils.model_arch_config_convertor import ModelArchConfigConvertorBase

from bicameral.backend.startup.engine_args import defaults_head_dtype
from bicameral.backend.worker.half_weights import kernel_exists
from bicameral.chat.options import WORKER_KEY
from bicameral.config.model import ModelConfig
from bicameral.errors import ConfigError
from bicameral.model.spec import ModelSpec


@dataclass(frozen=True)
class WorkerSettings:
    family: str | None
    half_weights: str | None
    """The checkpoint's type, if its matrices are to stay in 16 bits on a CPU."""
    shares_gpu: bool
    default_head_dtype: bool
    """Whether the float32 logits are our default, and not the operator's own setting."""
    bare_backbone: bool

    @classmethod
    def choose(cls, model: ModelConfig, spec: ModelSpec | None, loaded: VllmModelConfig) -> Self:
        on_cpu = current_platform.is_cpu()
        return cls(
            family=spec.profile.family.name if spec else None,
            half_weights=_half_weights(model, loaded) if on_cpu else None,
            shares_gpu=model.shares_gpu and not on_cpu,
            default_head_dtype=defaults_head_dtype(model),
            bare_backbone=bool(spec and spec.decision_model and spec.decision_model.readout),
        )

    def write(self, config: VllmConfig) -> None:
        """vLLM keys its compile cache by these too."""
        config.additional_config[WORKER_KEY] = {"settings": asdict(self)}

    @classmethod
    def read(cls, config: VllmConfig) -> Self:
        return cls(**config.additional_config[WORKER_KEY]["settings"])


def _half_weights(model: ModelConfig, loaded: VllmModelConfig) -> str | None:
    if model.cpu_weights == "float32" and loaded.dtype != torch.float32:
        raise ConfigError("float32 weights need engine.dtype to be float32", "cpu_weights")
    if model.cpu_weights == "float32" or loaded.dtype != torch.float32 or not kernel_exists():
        return None
    return {torch.bfloat16: "bfloat16", torch.float16: "float16"}.get(checkpoint_dtype(loaded))


def checkpoint_dtype(loaded: VllmModelConfig) -> torch.dtype:
    stored: torch.dtype = ModelArchConfigConvertorBase.get_torch_dtype(
        loaded.hf_config, loaded.model, loaded.revision, loaded.config_format
    )
    return stored
