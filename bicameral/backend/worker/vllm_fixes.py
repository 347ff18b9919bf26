"""Works around faults in how vLLM builds and runs some models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.attention import EncoderOnlyAttention
from vllm.model_executor.layers.fused_moe import layer as moe_layer
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.v1.sample import rejection_sampler

from bicameral.backend.patching import patch, patched


@contextmanager
def experts_without_lora() -> Iterator[None]:
    """vLLM gives routed experts its LoRA kernel as soon as LoRA is on, even if none is a target."""

    def without_lora(**fields: Any) -> Any:
        return original(**fields | {"is_lora_enabled": False})

    with patched(moe_layer, "FusedMoEConfig", without_lora) as original:
        yield


def set_head_dtype(model: torch.nn.Module, dtype: torch.dtype, is_default: bool) -> None:
    """vLLM builds a multimodal model's text part from an inner config, which lacks `head_dtype`.

    Our default gives way to a quantised `lm_head`, with which vLLM would fail at the first pass.
    """
    plain = (UnquantizedEmbeddingMethod, UnquantizedLinearMethod)
    heads = (module for module in model.modules() if isinstance(module, ParallelLMHead))
    gives_way = is_default and not all(isinstance(head.quant_method, plain) for head in heads)
    for module in model.modules():
        if isinstance(module, LogitsProcessor):
            patch(module, "head_dtype", None if gives_way else dtype)


@contextmanager
def bare_backbone() -> Iterator[None]:
    """Loads a checkpoint that was saved without its wrapper, and skips the read-out's file."""

    def renamed(*args: Any, **kwargs: Any) -> Iterator[tuple[str, torch.Tensor]]:
        weights = original(*args, **kwargs)
        return ((f"model.{name}", tensor) for name, tensor in weights if name != "weight")

    with patched(DefaultModelLoader, "get_all_weights", renamed, ["model_config"]) as original:
        yield


@contextmanager
def bidirectional_attention() -> Iterator[None]:
    """On a CPU, Qwen3.5's attention stays causal when `is_causal` is false, without a word."""
    from vllm.model_executor.models import qwen3_next

    with patched(qwen3_next, "Attention", EncoderOnlyAttention):
        yield


def allow_one_token_convolutions() -> None:
    """On a CPU, a prefill of one token has strides that Qwen3.5's kernel refuses, fatally."""

    def convolve(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.shape[-1] == 1:
            x = x.mT.clone(memory_format=torch.contiguous_format).mT
        return original(x, *args, **kwargs)

    original = patch(_custom_ops, "causal_conv1d_fwd_cpu", convolve, ["x"])


def rotate_every_head() -> None:
    """On a CPU, the rotary kernel misreads a query that has an axis for its heads, as LFM2's has.

    It then rotates the wrong rows, and the answers depend on the batch, without a word.
    """

    def rotate(positions: torch.Tensor, query: Any, key: Any, *args: Any, **kwargs: Any) -> None:
        if query.ndim == 2:
            original(positions, query, key, *args, **kwargs)
            return
        given, tokens = (query, key), positions.numel()
        flat = [one if one is None else one.reshape(tokens, -1).contiguous() for one in given]
        original(positions, *flat, *args, **kwargs)
        for one, rotated in zip(given, flat, strict=True):
            if one is not None and rotated is not None:
                one.copy_(rotated.view(one.shape))

    original = patch(_custom_ops, "rotary_embedding", rotate, ["positions", "query", "key"])


def sample_drafts_as_asked() -> None:
    """On a CPU, draft tokens get uninitialised memory as their temperature, top_k and top_p."""

    def expand(
        x: torch.Tensor, ends: torch.Tensor, _: int, replace_from: int = 0, replace_to: int = 0
    ) -> torch.Tensor:
        counts = ends.diff(prepend=ends.new_zeros(1))
        return x.masked_fill(x == replace_from, replace_to).repeat_interleave(counts)

    parameters = ["x", "cu_num_tokens", "num_tokens", "replace_from", "replace_to"]
    patch(rejection_sampler, "expand_batch_to_tokens", expand, parameters)
