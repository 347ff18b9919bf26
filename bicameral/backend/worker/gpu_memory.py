"""Sizes the key-value cache of a replica that shares its GPU.

vLLM measures how much the device's free memory falls while it starts, and so takes a neighbour's
allocations for its own. This counts only what this process has allocated.
"""

from bicameral.errors import ConfigError

_GIBIBYTE = 1 << 30
_CUDA_OVERHEAD = _GIBIBYTE
"""For the CUDA context and CUDA graphs, which torch's allocator does not report."""


def cache_bytes(budget: int, peak: int) -> int:
    """`budget` is the replica's share, and `peak` what the weights and one full step took."""
    if (left := budget - peak - _CUDA_OVERHEAD) <= 0:
        raise ConfigError(
            f"this share of the GPU is {budget / _GIBIBYTE:.1f} GiB, and the model needs "
            f"{(peak + _CUDA_OVERHEAD) / _GIBIBYTE:.1f} GiB before its cache",
            "gpus_per_replica",
        )
    return left
