"""Applies tasks' linear classifiers to final hidden states, inside the shared batch."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from safetensors.torch import load

from bicameral.steering.batch import Slice

PoolingArgs = dict[str, Any] | None
_MAX_UNTAKEN = 1024
"""A cancelled fit never takes its last features."""


class TaskClassifiers:
    """A task's features are the last token's state, and the mean from a given position on."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._classifiers: dict[str, dict[str, torch.Tensor]] = {}
        self._sums: dict[str, torch.Tensor] = {}
        self._features: dict[str, list[float]] = {}

    def add(self, digest: str, file: bytes, evicted: Sequence[str]) -> None:
        for old in evicted:
            self._classifiers.pop(old, None)
        tensors = load(file)
        wanted = {key: tensors[key].float().to(self._device) for key in ("weight", "bias")}
        self._classifiers[digest] = wanted

    def take_features(self, key: str) -> list[float] | None:
        return self._features.pop(key, None)

    @torch.inference_mode()
    def apply(
        self,
        slices: Sequence[Slice],
        poolings: Sequence[PoolingArgs],
        rows: Sequence[int],
        hidden: torch.Tensor,
        logits: torch.Tensor,
        live: Container[str],
    ) -> torch.Tensor:
        """Float32 logits, with each finished task's scores in its row's first columns."""
        self._sums = {key: value for key, value in self._sums.items() if key in live}
        logits, end = logits.float(), 0
        for part, pooling, row in zip(slices, poolings, rows, strict=True):
            begin, end = end, end + part.count
            if pooling is None:
                continue
            # These requests skip the prefix cache, so a first chunk always starts at 0.
            earlier = self._sums[part.request] if part.start else 0
            first = begin + max(0, pooling["start"] - part.start)
            total = self._sums[part.request] = hidden[first:end].float().sum(0) + earlier
            if not part.samples:
                continue
            mean = total / (part.prompt_length - pooling["start"])
            features = torch.cat([hidden[end - 1].float(), mean])
            if pooling["classifier"] is None:
                self._features[pooling["key"]] = features.tolist()
                if len(self._features) > _MAX_UNTAKEN:
                    del self._features[next(iter(self._features))]
                continue
            # Only a cancelled request can outlive its classifier, and nobody reads its scores.
            if (classifier := self._classifiers.get(pooling["classifier"])) is None:
                continue
            scores = torch.addmv(classifier["bias"], classifier["weight"], features)
            logits[row] = -torch.inf
            logits[row, : len(scores)] = scores
        return logits
