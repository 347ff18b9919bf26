"""Loads a model of `sentence-transformers`, checks it, and picks its runtime."""

import hashlib
import inspect
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Transformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

from bicameral.config.encoder import EncoderConfig
from bicameral.encoder.batches import Runtime, SentenceEncoder
from bicameral.encoder.export import exported
from bicameral.encoder.tokens import WindowTokenizer
from bicameral.encoder.torch_runtime import TorchRuntime
from bicameral.errors import ConfigError
from bicameral.model.identity import Identity, encoder_revision

_DEFAULT_THREADS = 4
_MAX_WINDOW = 512
_STATIC_WINDOW = 1 << 20
"""Static embeddings have no limit, and their text is not split."""
_PROBE = "a"


def load_encoder(config: EncoderConfig) -> SentenceEncoder:
    try:
        model = SentenceTransformer(
            config.source,
            revision=config.revision,
            device="cuda" if config.gpus_per_replica else "cpu",
            trust_remote_code=config.trust_remote_code,
            model_kwargs={"dtype": torch.float32},
        ).eval()
        prompt = model.prompts.get(model.default_prompt_name) or ""
        prompt = prompt if config.prompt is None else config.prompt
        tokenizer = _window_tokenizer(model, prompt)
    except (OSError, ValueError, AttributeError, RuntimeError, ImportError) as error:
        raise ConfigError(f"cannot load {config.source}: {error}", "encoder.source") from None
    (probe,) = tokenizer.tokenize([_PROBE])[0].windows
    features = _prompt_features(model, prompt, probe) if prompt else {}
    threads = config.cpu_threads or min(_DEFAULT_THREADS, len(os.sched_getaffinity(0)))
    reference = TorchRuntime(model, features, threads, probe)
    _check_weights(reference, config.source, probe)
    with ThreadPoolExecutor(1) as thread:  # So that the caller keeps its own number of threads.
        runtime = thread.submit(_fastest, reference, tokenizer.window).result()
    settings = {"prompt": prompt, "truncate_dim": model.truncate_dim}
    settings["code"] = config.trust_remote_code and _code_digests(model)
    applied = {name: value for name, value in settings.items() if value}
    revision = encoder_revision(config.source, config.revision, applied)
    return SentenceEncoder(tokenizer, runtime, Identity(revision, "float32"))


def _fastest(reference: TorchRuntime, window: int) -> Runtime:
    exports = reference.model.device.type == "cpu" and window != _STATIC_WINDOW
    if exports and (runtime := exported(reference, window)):
        return runtime
    reference.use_onednn()
    return reference


def _window_tokenizer(model: SentenceTransformer, prompt: str) -> WindowTokenizer:
    own = model.tokenizer
    if isinstance(model[0], StaticEmbedding):
        # A Unigram model does not tell its unknown token, which is then taken for a known one.
        unknown = getattr(own.model, "unk_token", None)
        unknown_id = own.token_to_id(unknown) if unknown else None
        return WindowTokenizer(own, unknown_id, prompt, _STATIC_WINDOW, add_special=False)
    window = min(model.max_seq_length, _MAX_WINDOW)
    return WindowTokenizer(own.backend_tokenizer, own.unk_token_id, prompt, window)


def _code_digests(model: SentenceTransformer) -> list[str]:
    """Of the model's own code, which may come from another repository than its weights."""
    classes = {type(module) for module in model.modules()}
    own = (one for one in classes if one.__module__.startswith("transformers_modules."))
    files = {Path(inspect.getfile(one)).read_bytes() for one in own}
    return sorted(hashlib.sha256(code).hexdigest() for code in files)


def _prompt_features(model: SentenceTransformer, prompt: str, probe: list[int]) -> dict[str, int]:
    """What pooling needs to leave the prompt out. Raises if ours is not the library's."""
    features = model.preprocess([_PROBE], prompt=prompt)
    if features["input_ids"].flatten().tolist() != probe:
        problem = "its prompt is not plain text ahead of the input, and is unsupported"
        raise ConfigError(problem, "encoder.source")
    return {"prompt_length": features.get("prompt_length", 0)}


def _check_weights(runtime: TorchRuntime, source: str, probe: list[int]) -> None:
    """Raises if an embedding depends on weights that the model's files do not have."""
    # transformers marks what it loaded, and gives the rest random values.
    missing = {
        name: weight
        for module in runtime.model.modules()
        if isinstance(module, Transformer)
        for name, weight in module.auto_model.named_parameters()
        if not getattr(weight, "_is_hf_initialized", False)
    }
    if not missing:
        return
    with torch.enable_grad():
        output = runtime.sentence_embeddings([probe]).sum()
        gradients = torch.autograd.grad(output, list(missing.values()), allow_unused=True)
    if used := [name for name, one in zip(missing, gradients, strict=True) if one is not None]:
        raise ConfigError(
            f"{source} lacks {len(used)} of its model's weights, such as {used[0]}, which "
            "would be random; a model that has code of its own needs trust_remote_code: true",
            "encoder.source",
        )
