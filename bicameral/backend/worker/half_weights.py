"""On a CPU, keeps a 16-bit checkpoint's matrices in 16 bits, and computes in float32.

Decoding reads every weight for each token, so fewer bytes take less time. The kernel is fbgemm's,
which widens float16 to float32 as it multiplies. On some CPUs that slows a prefill, which then
gets a float32 copy of its own if there is the memory.
"""

import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.utils.cpu_resource_utils import get_memory_node_info

from bicameral.backend.patching import patch, patched

_MIN_WIDTH = 32
"""A narrower layer is a convolution's filter, whose weight the model reads directly."""
_MAX_ROUNDING = 1e-5
"""As a share of the largest weight. float16 holds a bfloat16 exactly unless it is tiny or huge."""
_BLOCK_ROWS = 2048
_BLOCK_VALUES = 5 << 20
"""A large matrix is packed in blocks that stay in the CPU's cache, which speeds up a prefill."""
_PREFILL_ROWS = 48
"""From about this many tokens, a product is bound by arithmetic and not by memory."""
_WORTH_A_COPY = 1.1
_COPY_SHARE = 1 / 4
"""Of the free memory, the most that the float32 copy may take."""
_packed: list[list[Any]] = []


def kernel_exists() -> bool:
    return torch.backends.quantized.engine in ("fbgemm", "x86")


@contextmanager
def half_weights(stored: torch.dtype) -> Iterator[None]:
    """Acts on a model that is built and loaded inside it. `stored` is the checkpoint's type."""
    free, sizes = get_memory_node_info().available_memory, list[int]()

    @functools.cache
    def keeps_both() -> bool:
        return sum(sizes) <= _COPY_SHARE * free and prefill_slowdown() >= _WORTH_A_COPY

    def create(method: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        original_create(method, layer, *args, **kwargs)
        weight = layer.weight
        sizes.append(weight.nbytes)
        if weight.shape[1] >= _MIN_WIDTH and weight.dtype == torch.float32:
            # Otherwise the whole model would be loaded in float32 before any layer is packed.
            weight.data = torch.empty_like(weight.data, dtype=stored)
            patch(weight, "weight_loader", _without_rounding(weight.weight_loader))

    def finish_linear(method: Any, layer: Any) -> None:
        if layer.weight.dtype == stored:
            layer.weight.data = layer.weight.data.float()
        if getattr(layer, "_cpu_skip_gemm_dispatch", False) or not fits_half(layer.weight):
            original_linear(method, layer)
            return
        half = _linear(layer.weight.data)
        if keeps_both():
            original_linear(method, layer)
            layer.cpu_linear = functools.partial(_by_rows, half, layer.cpu_linear)
            return
        layer.cpu_linear = half
        layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)

    def finish_embedding(method: Any, layer: Any) -> None:
        if not fits_half(layer.weight):
            original_embed(method, layer)
            return
        # Only some models multiply by their input embedding, so it is packed at its first use.
        pack = functools.cache(lambda: _linear(layer.weight.data))
        layer.cpu_linear = pack() if isinstance(layer, ParallelLMHead) else lambda *a: pack()(*a)

    finish = "process_weights_after_loading"
    with (
        patched(UnquantizedLinearMethod, "create_weights", create, ["layer"]) as original_create,
        patched(UnquantizedLinearMethod, finish, finish_linear, ["layer"]) as original_linear,
        patched(UnquantizedEmbeddingMethod, finish, finish_embedding, ["layer"]) as original_embed,
    ):
        yield


def fits_half(weight: torch.Tensor) -> bool:
    """Whether float16 holds this matrix. One that it would round or clip stays in float32."""
    if weight.is_meta or weight.ndim != 2 or weight.dtype != torch.float32 or not weight.numel():
        return False
    allowed = _MAX_ROUNDING * max(float(weight.max()), -float(weight.min()))
    return all(
        float((rows.half().float() - rows).abs_().max()) <= allowed
        for rows in torch.split(weight, _BLOCK_ROWS)
    )


def prefill_slowdown() -> float:
    """Our kernel's time for a prefill on this CPU, over that of vLLM's float32 one."""
    layer, x = torch.nn.Module(), torch.ones(256, 2048, dtype=torch.float32)
    layer.weight = torch.nn.Parameter(x.new_ones(_BLOCK_ROWS, 2048), requires_grad=False)
    half = _linear(layer.weight.data)
    dispatch_cpu_unquantized_gemm(layer, remove_weight=False)

    def seconds(linear: Any) -> float:
        began = time.perf_counter()
        linear(x, layer.weight, None)
        return time.perf_counter() - began

    # The fastest of several, since other replicas start at the same time.
    ours, vllms = zip(*((seconds(half), seconds(layer.cpu_linear)) for _ in range(8)), strict=True)
    _packed.pop()
    return float(min(ours) / min(vllms))


def _by_rows(half: Any, full: Any, x: torch.Tensor, *args: Any) -> Any:
    is_prefill = not torch.compiler.is_compiling() and x.shape[:-1].numel() >= _PREFILL_ROWS
    return (full if is_prefill else half)(x, *args)


def _without_rounding(load: Callable[..., Any]) -> Callable[..., Any]:
    """A checkpoint may hold some tensors in another type than its config says."""

    @functools.wraps(load)
    def loading(parameter: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.dtype != parameter.dtype:
            parameter.data = parameter.data.float()
        return load(parameter, tensor, *args, **kwargs)

    return loading


def _linear(weight: torch.Tensor) -> Callable[..., torch.Tensor]:
    index, width = len(_packed), len(weight)
    rows = _BLOCK_ROWS * math.ceil(_BLOCK_VALUES / (_BLOCK_ROWS * weight.shape[1]))
    blocks = torch.split(weight.contiguous(), rows)
    _packed.append([torch.ops.quantized.linear_prepack_fp16(block, None) for block in blocks])

    def linear(x: torch.Tensor, _: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        y: torch.Tensor = (_traced if torch.compiler.is_compiling() else _multiply)(x, index, width)
        return y if bias is None else y + bias

    return linear


def _multiply(x: torch.Tensor, index: int, width: int) -> torch.Tensor:
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    product = torch.ops.quantized.linear_dynamic_fp16.default
    parts = [product(rows, block) for block in _packed[index]]
    y: torch.Tensor = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
    return y.view(*x.shape[:-1], width)


# torch.compile cannot look into a packed weight, so it sees one opaque operator.
_traced = torch.library.custom_op("bicameral::half_linear", _multiply, mutates_args=())
_traced.register_fake(lambda x, index, width: x.new_empty(*x.shape[:-1], width))
