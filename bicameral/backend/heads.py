"""Heads that the worker applies to final hidden states, inside the shared batch."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from bicameral.config import ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.decision.tasks import HEAD_FILE, LinearHead
from bicameral.errors import ConfigError
from bicameral.steering.batch import Slice

Orders = dict[str, Any] | None


def read_task_heads(model: ModelConfig, card: ModelCard | None, width: int) -> dict[str, bytes]:
    """The file of each task that has a head, checked against the model's width."""
    files = {}
    for name, task in card.tasks.items() if card and model.decide.tasks else ():
        if not isinstance(task.answerer, LinearHead):
            continue
        path = Path(model.decide.tasks or "", name, HEAD_FILE)
        try:
            files[name] = path.read_bytes()
            tensors = load(files[name])
        except (OSError, SafetensorError) as error:
            raise ConfigError(f"cannot read {path}: {error}", "decide.tasks") from None
        shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        needed = {"weight": (len(task.options), 2 * width), "bias": (len(task.options),)}
        if shapes != needed or not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ConfigError(
                f"{path} has {shapes}; this model needs finite {needed}", "decide.tasks"
            )
    return files


class TaskHeads:
    """A task's features are the last token's state, and the mean from a given position on."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._heads: dict[str, dict[str, torch.Tensor]] = {}
        self._sums: dict[str, torch.Tensor] = {}
        self._features: dict[str, list[float]] = {}

    def add(self, name: str, file: bytes) -> None:
        self._heads[name] = {
            key: t.to(self._device, torch.float32) for key, t in load(file).items()
        }

    def take_features(self, key: str) -> list[float] | None:
        return self._features.pop(key, None)

    @torch.inference_mode()
    def apply(
        self,
        slices: Sequence[Slice],
        orders: Sequence[Orders],
        hidden: torch.Tensor,
        logits: torch.Tensor,
        live: Container[str],
    ) -> torch.Tensor:
        """Float32 logits, with each finished task's scores in its row's first columns."""
        self._sums = {key: value for key, value in self._sums.items() if key in live}
        logits, end = logits.float(), 0
        for row, (part, order) in enumerate(zip(slices, orders, strict=True)):
            begin, end = end, end + part.count
            if order is None:
                continue
            # These requests skip the prefix cache, so a first chunk always starts at 0.
            earlier = self._sums[part.request] if part.start else 0
            total = (
                hidden[begin + max(0, order["start"] - part.start) : end].float().sum(0) + earlier
            )
            self._sums[part.request] = total
            if not part.samples:
                continue
            features = torch.cat(
                [hidden[end - 1].float(), total / (part.prompt_length - order["start"])]
            )
            if order["task"] is None:
                self._features[order["key"]] = features.tolist()
                continue
            head = self._heads[order["task"]]
            logits[row] = -torch.inf
            logits[row, : len(head["bias"])] = torch.addmv(head["bias"], head["weight"], features)
        return logits


@dataclass(frozen=True)
class OutputLora:
    """The lm_head part of an adapter, for a vocabulary that vLLM's own LoRA refuses."""

    down: torch.Tensor
    up: torch.Tensor
    """Scaled, and only its rows that are not zero: those of `tokens`."""
    tokens: torch.Tensor

    def add_to(self, logits: torch.Tensor, hidden: torch.Tensor, rows: list[int]) -> torch.Tensor:
        index = torch.tensor(rows).to(logits.device, non_blocking=True)
        logits = logits.float()
        logits[index[:, None], self.tokens] += hidden[index].float() @ self.down.T @ self.up.T
        return logits
