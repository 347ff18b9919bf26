"""Builds the ModelSpec from vLLM's model config, before any weights load."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from vllm.config import ModelConfig as VllmModelConfig
from vllm.model_executor.model_loader import get_model_cls
from vllm.platforms import current_platform
from vllm.renderers.chat_utils import load_chat_template
from vllm.renderers.hf import resolve_chat_template
from vllm.tokenizers import cached_tokenizer_from_config

from bicameral.backend.startup.engine_config import EngineConfig
from bicameral.config.model import ModelConfig
from bicameral.config.types import KINDS
from bicameral.errors import ConfigError
from bicameral.model.calibration import load_calibration
from bicameral.model.decision_adapter import load_adapter
from bicameral.model.identity import Identity, revision_of
from bicameral.model.profile import refuse_unsupported, resolve_profile
from bicameral.model.spec import ModelSpec


def build_spec(model: ModelConfig, config: EngineConfig) -> ModelSpec | None:
    """None for a model that cannot decide, or has no Hugging Face tokenizer."""
    arguments, loaded, found = config.arguments, config.vllm.model_config, config.decision_model
    if not found and (loaded.runner_type != "generate" or loaded.is_encoder_decoder):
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
    adapter, overrides = load_adapter(model.decide.head), model.profile
    if adapter and adapter.prefix_token is not None and overrides.prefix is None:
        prefix = _spelled(adapter.prefix_token, tokenizer)
        overrides = overrides.model_copy(update={"prefix": prefix})
    if found:
        overrides = overrides.model_copy(update={"thinks": False})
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
    calibration = load_calibration(model.decide)
    shipped = dict.fromkeys(KINDS, found.readout.temperature) if found and found.readout else {}
    return ModelSpec(
        model_type=model_type,
        context=loaded.max_model_len,
        profile=profile,
        tokenizer_json=tokenizer.backend_tokenizer.to_str(),
        end_of_text=tokenizer.eos_token_id,
        chat_template=template,
        special_tokens=dict(tokenizer.special_tokens_map),
        template_defaults=arguments.default_chat_template_kwargs or {},
        adapter=adapter,
        temperatures=shipped | calibration.temperatures,
        conditions=calibration.conditions,
        calibrated_with_family_prompt=calibration.family_prompt,
        prompt_version=calibration.prompt_version,
        dtype=dtype,
        hybrid=loaded.is_hybrid and config.vllm.cache_config.enable_prefix_caching,
        decision_model=found,
        batch_size=config.vllm.scheduler_config.max_num_seqs,
        identity=Identity(
            revision_of(model.source, loaded.revision),
            f"{dtype} with {loaded.quantization} weights" if loaded.quantization else dtype,
        ),
    )


def with_digests(model: ModelConfig, spec: ModelSpec) -> ModelSpec:
    """Adds the hash of the adapter's files, and that of all the files that a replica loaded."""
    head, digest = model.decide.head, hashlib.sha256()
    for file in sorted(head.adapter.glob("adapter_*")) if head and head.adapter else ():
        digest.update(file.read_bytes())
    if spec.decision_model:
        digest.update(repr(spec.decision_model).encode())
    adapter_files = digest.hexdigest()[:16]
    held: list[object] = [spec.tokenizer_json, spec.chat_template, spec.temperatures]
    held += [repr(spec.identity), spec.prompt_version, repr(spec.conditions)]
    held += [spec.adapter and spec.adapter.digest, spec.calibrated_with_family_prompt]
    digest.update(json.dumps(held).encode())
    return replace(spec, adapter_files=adapter_files, fingerprint=digest.hexdigest()[:16])


def _spelled(token: str | int, tokenizer: Any) -> str:
    if isinstance(token, str):
        return token
    if not 0 <= token < len(tokenizer):
        raise ConfigError(f"its prefix_token {token} is not in the vocabulary", "decide.head")
    return str(tokenizer.decode([token]))


def _image_placeholder(loaded: VllmModelConfig) -> str | None:
    if not loaded.is_multimodal_model or not loaded.multimodal_config.get_limit_per_prompt("image"):
        return None
    try:
        placeholder: str | None = get_model_cls(loaded).get_placeholder_str("image", 1)
    except ValueError:
        return None  # It takes other media only.
    return placeholder
