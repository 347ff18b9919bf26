"""Recognises a decision model by its repository's files, and gives vLLM the flags for it."""

import json
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from safetensors.torch import load
from vllm.transformers_utils.repo_utils import get_hf_file_bytes

from bicameral.config.model import ModelConfig
from bicameral.decision.formats import recognise
from bicameral.errors import ConfigError
from bicameral.model.decision_model import READOUT_FILE, DecisionModel

_JEV_FILES = {
    "adapter_vllm/decision_head.json": "adapter to its folder adapter_vllm",
    "decision_head.json": "merged_head to that file",
}


def find_decision_model(model: ModelConfig) -> DecisionModel | None:
    """None for a stock model, one with a configured head, or one that is not to decide."""
    if not model.decide.enabled or model.decide.head:
        return None
    files = cache(partial(_json_file, model))
    for name, remedy in _JEV_FILES.items():
        if files(name) is not None:
            problem = f"the model has {name}, so it was trained to decide. Download it"
            raise ConfigError(f"{problem}, and set {remedy}", "decide.head")
    return recognise(files)


def with_format_flags(model: ModelConfig, found: DecisionModel) -> ModelConfig:
    """Raises ConfigError for a setting that the format cannot honour."""
    given, readout = model.engine, found.readout
    unused = ["profile", *(["steering", "chat", "sampling"] if readout else [])]
    if sections := [name for name in unused if getattr(model, name).model_fields_set]:
        raise ConfigError(f"does not apply to a {found.format} model", sections[0])
    needed: dict[str, Any] = {"language_model_only": True}
    own: dict[str, Any] = {}
    if readout:
        needed |= {
            "runner": "pooling",
            "convert": "embed",
            "pooler_config": {"task": "token_embed", "tok_pooling_type": "STEP"},
            # Every token sees those after it, so no part of a prompt can be computed apart.
            "enable_prefix_caching": False,
            "enable_chunked_prefill": False,
        }
        overrides = given.get("hf_overrides") or {}
        attention = {"is_causal": readout.causal}
        own["hf_overrides"] = overrides | {
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            **attention,
            "text_config": overrides.get("text_config", {}) | attention,
        }
        if given.get("max_model_len") in (None, "auto", -1):
            own["max_model_len"] = readout.context
    for flag, value in needed.items():
        if given.get(flag, value) != value:
            problem = f"a {found.format} model needs it to be {json.dumps(value)}"
            raise ConfigError(problem, f"engine.{flag}")
    return model.model_copy(update={"engine": given | needed | own})


def load_readout(model: ModelConfig, found: DecisionModel, width: int) -> torch.Tensor:
    weight: torch.Tensor | None = (
        load(file)["weight"] if (file := _file(model, READOUT_FILE)) else None
    )
    if weight is None or weight.shape != (len(found.codes), width):
        problem = f"it needs a {READOUT_FILE} with {len(found.codes)} rows of {width}"
        raise ConfigError(problem, "source")
    return weight.float()


def _json_file(model: ModelConfig, name: str) -> dict[str, Any] | None:
    try:
        return None if (file := _file(model, name)) is None else dict(json.loads(file))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"its {name} is not a JSON object: {error}", "source") from None


def _file(model: ModelConfig, name: str) -> bytes | None:
    with suppress(ValueError):  # It is no repository's name. vLLM opens it, or says why not.
        found: bytes | None = get_hf_file_bytes(name, model.source, model.engine.get("revision"))
        return found
    return None
