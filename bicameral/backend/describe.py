"""Fills in the model's card from vLLM's view of it, before any weights load."""

import hashlib
import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from vllm.config import ModelConfig as VllmModelConfig
from vllm.model_executor.model_loader import get_model_cls
from vllm.platforms import current_platform
from vllm.renderers.chat_utils import load_chat_template
from vllm.renderers.hf import resolve_chat_template
from vllm.tokenizers import cached_tokenizer_from_config

from bicameral.config import ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.decision.head import load_head, load_temperatures
from bicameral.decision.tasks import load_tasks
from bicameral.errors import ConfigError
from bicameral.model.profile import refuse_unsupported, resolve_profile


def describe(model: ModelConfig, arguments: Namespace, loaded: VllmModelConfig) -> ModelCard | None:
    """None for a model that does not continue text, or has no Hugging Face tokenizer."""
    if loaded.runner_type != "generate" or loaded.is_encoder_decoder:
        if model.decide.model_fields_set - {"enabled"}:
            raise ConfigError("this model does not continue text, so it cannot decide", "decide")
        return None
    tokenizer = cached_tokenizer_from_config(loaded)
    if not hasattr(tokenizer, "backend_tokenizer"):
        if model.decide.enabled:
            raise ConfigError(
                "decisions need a Hugging Face tokenizer: set engine.tokenizer_mode to hf, "
                "or turn them off",
                "decide.enabled",
            )
        return None

    given_template = load_chat_template(arguments.chat_template)
    template = resolve_chat_template(tokenizer, given_template, None, model_config=loaded)
    head = load_head(model.decide.head)
    overrides = model.profile
    if head and head.prefix_token is not None and overrides.prefix is None:
        overrides = overrides.model_copy(update={"prefix": head.prefix_token})
    model_type = loaded.hf_config.model_type
    added = tokenizer.get_added_vocab()
    image = _image_placeholder(loaded)
    profile = resolve_profile(overrides, model_type, template, added, image, tokenizer.bos_token)
    refuse_unsupported(model, profile)
    dtype, needed = str(loaded.dtype).removeprefix("torch."), profile.family.cpu_dtype
    if current_platform.is_cpu() and needed not in (None, dtype):
        raise ConfigError(
            f"on a CPU, vLLM runs a {profile.family.name} model only in {needed}. Set that, if "
            "probabilities that are right to two digits will do",
            "engine.dtype",
        )
    return ModelCard(
        model_type=model_type,
        context=loaded.max_model_len,
        profile=profile,
        tokenizer_json=tokenizer.backend_tokenizer.to_str(),
        end_of_text=tokenizer.eos_token_id,
        chat_template=template,
        special_tokens=dict(tokenizer.special_tokens_map),
        template_defaults=arguments.default_chat_template_kwargs or {},
        head=head,
        temperatures=load_temperatures(model.decide),
        tasks=load_tasks(model.decide.tasks, model.own_names),
        dtype=dtype,
        hybrid=loaded.is_hybrid,
    )


def edition(model: ModelConfig, card: ModelCard, task_heads: Mapping[str, bytes]) -> str:
    """Covers what System1 holds of a model and must agree with the weights that answer it."""
    head = model.decide.head
    adapter = sorted(head.adapter.glob("adapter_*")) if head and head.adapter else []
    tasks = {name: task.to_json() for name, task in card.tasks.items()}
    held = [card.tokenizer_json, card.chat_template, card.temperatures, tasks]
    digest = hashlib.sha256(json.dumps([*held, card.head and card.head.digest]).encode())
    for content in (*task_heads.values(), *map(Path.read_bytes, adapter)):
        digest.update(content)
    return digest.hexdigest()[:16]


def _image_placeholder(loaded: VllmModelConfig) -> str | None:
    if not loaded.is_multimodal_model or not loaded.multimodal_config.get_limit_per_prompt("image"):
        return None
    try:
        placeholder: str | None = get_model_cls(loaded).get_placeholder_str("image", 1)
    except ValueError:
        return None  # It takes other media only.
    return placeholder
