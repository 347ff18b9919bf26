"""Runs an encoder in torch: on a GPU, or where it is large or does not export."""

import math
import platform
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

_BATCH_TOKENS = {"cpu": 768, "cuda": 32_768}
"""With padding."""
_PASS_TOKENS = {"cpu": 40, "cuda": 32_768}
"""About what a pass costs by itself, in tokens."""


class TorchRuntime:
    workers = 1

    def __init__(
        self, model: SentenceTransformer, features: dict[str, int], threads: int, probe: list[int]
    ) -> None:
        """`features` go to the model with every batch."""
        self.model, self.features, self.threads = model, features, threads
        self._device: str = model.device.type
        self.width = len(self._forward([probe])[0])

    def fits(self, lengths: Sequence[int]) -> bool:
        return max(lengths) * len(lengths) <= _BATCH_TOKENS[self._device]

    def embed(self, windows: list[list[int]]) -> NDArray[np.float32]:
        """In groups of like length, wherever padding would cost more than another pass."""
        torch.set_num_threads(self.threads)  # It holds for the calling thread.
        groups: list[list[int]] = []
        for index in sorted(range(len(windows)), key=lambda index: len(windows[index])):
            last = groups[-1] if groups else []
            padding = (
                len(last) * (len(windows[index]) - len(windows[last[-1]])) if last else math.inf
            )
            if padding > _PASS_TOKENS[self._device]:
                groups.append([])
            groups[-1].append(index)
        vectors = np.empty((len(windows), self.width), "f4")
        for group in groups:
            vectors[group] = self._forward([windows[index] for index in group])
        return vectors

    def sentence_embeddings(self, windows: list[list[int]]) -> torch.Tensor:
        if isinstance(self.model[0], StaticEmbedding):
            ids = torch.tensor([token for window in windows for token in window])
            offsets = torch.tensor([0, *map(len, windows[:-1])]).cumsum(0)
            inputs = {"input_ids": ids.to(self._device), "offsets": offsets.to(self._device)}
        else:
            padding = {"padding_side": "right", "return_tensors": "pt", "verbose": False}
            inputs = self.model.tokenizer.pad({"input_ids": windows}, **padding).to(self._device)
        output: torch.Tensor = self.model({**inputs, **self.features})["sentence_embedding"]
        return output[:, : self.model.truncate_dim]

    def use_onednn(self) -> None:
        """torch's default, MKL, packs each weight again for every call. This ends gradients."""
        if self._device != "cpu" or platform.machine() != "x86_64":
            return
        for layer in self.model.modules():
            if type(layer) is torch.nn.Linear:
                packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), None)
                layer.forward = partial(_linear, packed, layer.bias)  # type: ignore[method-assign]

    @torch.inference_mode()
    def _forward(self, windows: list[list[int]]) -> NDArray[np.float32]:
        return np.asarray(self.sentence_embeddings(windows).float().cpu())


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    found: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return found
