"""On a CPU without compilation, runs RMSNorm as one kernel. vLLM takes seven operations for it."""

from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm

from bicameral.backend.patching import patch, require

_VECTOR_WIDTH = 16
"""The kernel takes only rows that are a whole number of vectors."""


def fuse_norms(model: torch.nn.Module) -> None:
    for norm in model.modules():
        if (
            type(norm) is RMSNorm
            and norm.has_weight
            and norm.weight.dtype == torch.float32
            and norm.variance_size_override is None
            and norm.hidden_size % _VECTOR_WIDTH == 0
        ):
            _fuse(norm)


def _fuse(norm: Any) -> None:
    kernel = require(torch.ops._C, "rms_norm").default

    def forward(x: torch.Tensor, residual: torch.Tensor | None = None) -> Any:
        if x.ndim != 2 or x.dtype != torch.float32 or not x.is_contiguous():
            return unfused(x, residual)
        # Not in place, because steering's hooks and other layers may hold the inputs.
        total = x if residual is None else (x + residual).contiguous()
        normed = torch.empty_like(total)
        kernel(normed, total, norm.weight.data, norm.variance_epsilon)
        return normed if residual is None else (normed, total)

    unfused = patch(norm, "_forward_method", forward)
