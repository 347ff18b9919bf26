"""Works around faults in how vLLM builds and runs some models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.fused_moe import layer as moe_layer
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)

from bicameral.backend.patching import patch, patched


@contextmanager
def experts_without_lora() -> Iterator[None]:
    """vLLM gives routed experts its LoRA kernel as soon as LoRA is on, even if none is a target."""

    def without_lora(**fields: Any) -> Any:
        return original(**fields | {"is_lora_enabled": False})

    with patched(moe_layer, "FusedMoEConfig", without_lora) as original:
        yield


def keep_quantised_lm_head(model: torch.nn.Module) -> None:
    """vLLM can compute float32 logits only from plain weights, and fails at the first pass."""
    plain = (UnquantizedEmbeddingMethod, UnquantizedLinearMethod)
    heads = (module for module in model.modules() if isinstance(module, ParallelLMHead))
    if all(isinstance(head.quant_method, plain) for head in heads):
        return
    for module in model.modules():
        if isinstance(module, LogitsProcessor):
            patch(module, "head_dtype", None)


def allow_one_token_convolutions() -> None:
    """On a CPU, a prefill of one token has strides that Qwen3.5's kernel refuses, fatally."""

    def convolve(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.shape[-1] == 1:
            x = x.mT.clone(memory_format=torch.contiguous_format).mT
        return original(x, *args, **kwargs)

    original = patch(_custom_ops, "causal_conv1d_fwd_cpu", convolve, ["x"])
