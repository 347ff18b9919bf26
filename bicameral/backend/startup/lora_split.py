"""Splits an adapter whose vocabulary is over vLLM's limit for an lm_head LoRA.

vLLM serves the backbone's part from a copy, and our worker adds the lm_head's.
"""

import shutil
from argparse import Namespace
from pathlib import Path

from safetensors.torch import load_file, save, save_file
from vllm.config import VllmConfig
from vllm.lora.peft_helper import PEFTHelper

from bicameral.backend.patching import patch
from bicameral.config.model import ModelConfig
from bicameral.errors import ConfigError

_MAX_TOKENS = 258_048
_WEIGHTS = "adapter_model.safetensors"


def split_if_wide(
    model: ModelConfig, arguments: Namespace, engine: VllmConfig, scratch: Path
) -> bytes | None:
    """Points vLLM at the copy in `scratch`. Returns the lm_head's part, if it was split off."""
    head = model.decide.head
    if head is None or head.adapter is None or engine.model_config.get_vocab_size() <= _MAX_TOKENS:
        return None
    if not (head.adapter / _WEIGHTS).is_file():
        raise ConfigError(f"{head.adapter / _WEIGHTS} is missing", "decide.head.adapter")
    tensors = load_file(head.adapter / _WEIGHTS)
    output = {key: tensors.pop(key) for key in list(tensors) if "lm_head" in key.split(".")}
    targets = {key.partition(".lora_")[0].rpartition(".")[2] for key in tensors if ".lora_" in key}
    targets |= {"experts" for key in tensors if "experts" in key.split(".")}
    if "lora_target_modules" in model.engine:
        raise ConfigError("is taken from the adapter on this model", "engine.lora_target_modules")
    if not targets or len(model.lora_modules) > 1:
        raise ConfigError(
            "with so large a vocabulary it must change the backbone too, and be the only adapter",
            "decide.head.adapter",
        )
    save_file(tensors, scratch / _WEIGHTS)
    shutil.copy(head.adapter / "adapter_config.json", scratch)
    arguments.lora_modules[-1].path = str(scratch)
    patch(engine.lora_config, "target_modules", sorted(targets))

    parts = {key.split(".")[-2]: value.float() for key, value in output.items() if ".lora_" in key}
    if not parts:
        return None
    parent = next(iter(output)).removeprefix("base_model.model.").partition("lm_head")[0]
    peft = PEFTHelper.from_local_dir(str(head.adapter), None)
    _, scaling = peft.get_rank_and_scaling(f"{parent}lm_head")
    tokens = parts["lora_B"].any(dim=1).nonzero().flatten()
    up = parts["lora_B"][tokens] * scaling
    return bytes(save({"down": parts["lora_A"], "up": up, "tokens": tokens}))
