"""Applies an adapter's lm_head part, where the vocabulary is too large for vLLM's own LoRA."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class OutputLora:
    down: torch.Tensor
    up: torch.Tensor
    """Scaled, and only its rows that are not zero: those of `tokens`."""
    tokens: torch.Tensor

    def add_to(self, logits: torch.Tensor, hidden: torch.Tensor, rows: list[int]) -> torch.Tensor:
        index = torch.tensor(rows).to(logits.device, non_blocking=True)
        logits = logits.float()
        logits[index[:, None], self.tokens] += hidden[index].float() @ self.down.T @ self.up.T
        return logits
