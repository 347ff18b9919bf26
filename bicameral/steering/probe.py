"""The correctness probe's files: ReflCtrl's folder, and our own file."""

from dataclasses import dataclass
from pathlib import Path

import torch

from bicameral.errors import BadFile
from bicameral.steering.files import load_tensors, reading, save_tensors, unpickle


@dataclass(frozen=True)
class Probe:
    weights: torch.Tensor
    bias: torch.Tensor
    model: str | None = None

    def save(self, path: Path) -> None:
        save_tensors(path, "probe", self.model or "", {"weights": self.weights, "bias": self.bias})


def load_probe(path: Path) -> Probe:
    with reading(path, "a probe"):
        model = None
        if path.is_dir():
            files = {key: path / f"clf_{key}.pt" for key in ("weights", "bias")}
            arrays = {key: unpickle(file, numpy_arrays=True) for key, file in files.items()}
        else:
            model, arrays = load_tensors(path, "probe")
        weights, bias = (torch.as_tensor(arrays[key]).float() for key in ("weights", "bias"))
    one_row = weights.ndim in (1, 2) and weights.numel() == weights.shape[-1] and bias.numel() == 1
    if not (one_row and weights.isfinite().all() and bias.isfinite().all()):
        raise BadFile(f"{path} must hold one row of finite weights and one bias")
    return Probe(weights.flatten(), bias.flatten(), model)
