"""Applies tasks' linear classifiers to final hidden states, inside the shared batch."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from safetensors.torch import load

from bicameral.steering.batch import Slice

PoolingArgs = dict[str, Any] | None


class TaskClassifiers:
    """A task's features are the last token's state, and the mean from a given position on."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._classifiers: dict[str, dict[str, torch.Tensor]] = {}
        self._sums: dict[str, torch.Tensor] = {}
        self._features: dict[str, list[float]] = {}

    def add(self, name: str, file: bytes) -> None:
        self._classifiers[name] = {k: t.float().to(self._device) for k, t in load(file).items()}

    def take_features(self, key: str) -> list[float] | None:
        return self._features.pop(key, None)

    @torch.inference_mode()
    def apply(
        self,
        slices: Sequence[Slice],
        poolings: Sequence[PoolingArgs],
        hidden: torch.Tensor,
        logits: torch.Tensor,
        live: Container[str],
    ) -> torch.Tensor:
        """Float32 logits, with each finished task's scores in its row's first columns."""
        self._sums = {key: value for key, value in self._sums.items() if key in live}
        logits, end = logits.float(), 0
        for row, (part, pooling) in enumerate(zip(slices, poolings, strict=True)):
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
            if pooling["task"] is None:
                self._features[pooling["key"]] = features.tolist()
                continue
            classifier = self._classifiers[pooling["task"]]
            scores = torch.addmv(classifier["bias"], classifier["weight"], features)
            logits[row] = -torch.inf
            logits[row, : len(scores)] = scores
        return logits
