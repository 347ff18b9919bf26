"""Attaches the edits to a loaded vLLM model. This must precede its first trace.

Each edit is a child of the module that it acts on, and each hook a plain function, so that
torch.compile reaches the buffers through the model and not through a closure.
"""

from typing import Any

import torch
from torch import nn
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.model_executor.models.utils import PPMissingLayer

from bicameral.config.types import Component
from bicameral.errors import ConfigError
from bicameral.model.family import Family
from bicameral.steering.assets import Assets
from bicameral.steering.edit import AttentionHeadEdit, EditBuffers, ProbeTap


def _first_tensor(output: Any) -> torch.Tensor:
    """A module returns its result alone, or first in a tuple."""
    result: torch.Tensor = output[0] if isinstance(output, tuple) else output
    return result


def _with_first(output: Any, result: torch.Tensor) -> Any:
    return (result, *output[1:]) if isinstance(output, tuple) else result


def _edit(block: Any, _: object, output: Any) -> Any:
    # vLLM's Transformers backend adds a batch dimension of 1.
    y = _first_tensor(output)
    return _with_first(output, block.bicameral_edit(y.flatten(0, -2)).view(y.shape))


def _tap(block: Any, _: object, output: Any) -> None:
    block.bicameral_tap(_first_tensor(output).flatten(0, -2))


def _disable_heads(projection: Any, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    return (projection.bicameral_heads.disable(inputs[0]),)


def _modify_heads(projection: Any, inputs: tuple[torch.Tensor], output: Any) -> Any:
    # Projected again, not sliced, so that quantised, sharded and adapted weights all work.
    edit = projection.bicameral_heads
    contribution = _first_tensor(projection.forward(inputs[0] * edit.chosen))
    if projection.bias is not None:
        contribution = contribution - projection.bias
    return _with_first(output, edit.modify(_first_tensor(output), contribution))


class Hooks:
    def __init__(
        self, model: Any, family: Family, assets: Assets, dtype: torch.dtype, device: torch.device
    ) -> None:
        text_model = model.get_language_model() if hasattr(model, "get_language_model") else model
        self._layers: Any = getattr(getattr(text_model, "model", None), "layers", None)
        if self._layers is None or len(self._layers) != assets.shape.layers:
            raise ConfigError(f"{type(model).__name__} has no decoder layers to hook", "steering")
        self._family = family
        self._assets, self._dtype, self._device = assets, dtype, device

    def attach_heads(self) -> None:
        ranks, rank = get_tensor_model_parallel_world_size(), get_tensor_model_parallel_rank()
        for layer, heads in self._assets.heads.items():
            if (block := self._block(layer, "attention")) is None:
                continue
            if (projection := getattr(block, "o_proj", None)) is None:
                problem = f"layer {layer} of this {self._family.name} model has no attention heads"
                raise ConfigError(problem, "steering.heads")
            width = getattr(projection, "base_layer", projection).input_size
            chosen = torch.tensor([head in heads for head in range(self._assets.shape.heads)])
            own = chosen.repeat_interleave(width // len(chosen)).chunk(ranks)[rank]
            edit = AttentionHeadEdit(own.float(), self._assets.head_units.get(layer))
            projection.bicameral_heads = edit.to(self._device, self._dtype)
            if edit.unit is None:
                projection.register_forward_pre_hook(_disable_heads)
            else:
                projection.register_forward_hook(_modify_heads)

    def attach_tap(self, tap: ProbeTap) -> None:
        """Before `attach_sites`, so that the probe reads the MLP's own output."""
        if (block := self._block(self._assets.shape.layers - 1, "mlp")) is not None:
            block.bicameral_tap = tap
            block.register_forward_hook(_tap)

    def attach_sites(self, buffers: EditBuffers) -> None:
        normed = any(hasattr(layer, "post_feedforward_layernorm") for layer in self._layers)
        for name, direction in self._assets.directions.items():
            if direction.in_residual and normed:
                problem = (
                    "this model normalises its MLP's output, so a GGUF vector has no site in it"
                )
                raise ConfigError(problem, f"steering.directions.{name}")
        for (layer, component), edit in buffers.edits.items():
            if (block := self._block(layer, component)) is not None:
                block.bicameral_edit = edit
                block.register_forward_hook(_edit)

    def _block(self, index: int, component: Component) -> Any:
        """None for a layer that another pipeline stage holds."""
        layer = self._layers[index]
        if isinstance(layer, PPMissingLayer):
            return None
        block = self._family.block(layer, component)
        if not isinstance(block, nn.Module):
            problem = f"layer {index} of this {self._family.name} model has no {component} block"
            raise ConfigError(problem, "steering")
        sharded = get_tensor_model_parallel_world_size() > 1
        outputs = (getattr(block, name, None) for name in ("o_proj", "out_proj", "down_proj"))
        if sharded and not all(getattr(last, "reduce_results", True) for last in outputs):
            raise ConfigError(f"layer {index}'s {component} output is split over ranks", "steering")
        return block
