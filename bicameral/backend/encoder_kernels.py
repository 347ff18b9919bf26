"""Runs an encoder's linear layers on oneDNN, still in float32.

torch's default, MKL, packs each weight again for every call, which a short text feels most.
"""

import platform
from functools import partial

import torch


def use_onednn(model: torch.nn.Module) -> None:
    """The layers then have no gradient. They keep their weights, which some models look at."""
    if platform.machine() != "x86_64":
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), None)
            layer.forward = partial(_linear, packed, layer.bias)  # type: ignore[method-assign]


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    found: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return found
