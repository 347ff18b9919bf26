"""Exports a small encoder to ONNX, in a form that computes nothing for padding."""

import io
import logging
import warnings

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from bicameral.encoder.onnx_runtime import OnnxRuntime, padded
from bicameral.encoder.torch_runtime import TorchRuntime

_MAX_BYTES = 256 << 20
"""A larger model gains little, and each Router would hold a copy."""
_TOLERANCE = 1e-4
logger = logging.getLogger("ray.serve")


class _Unpadded(torch.nn.Module):
    """Joins a batch's windows into one sequence, in which each attends only to itself."""

    def __init__(self, model: SentenceTransformer, features: dict[str, int]) -> None:
        super().__init__()
        self.backbone, self.later = model[0].auto_model, torch.nn.Sequential(*list(model)[1:])
        self.features = features

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        rows, places = attention_mask.nonzero(as_tuple=True)
        apart = (rows[:, None] != rows[None, :]) * torch.finfo(torch.float32).min
        hidden = self.backbone(
            input_ids=input_ids[rows, places][None],
            attention_mask=apart[None, None],
            position_ids=places[None],
        ).last_hidden_state[0]
        tokens = hidden[(attention_mask.flatten().cumsum(0) - 1).view_as(attention_mask)]
        features = {"token_embeddings": tokens, "attention_mask": attention_mask, **self.features}
        pooled: torch.Tensor = self.later(features)["sentence_embedding"]
        return pooled


def exported(reference: TorchRuntime, window: int) -> OnnxRuntime | None:
    """None for a model that is large, does not export, or then gives other embeddings."""
    model = reference.model
    if sum(weight.nbytes for weight in model.parameters()) > _MAX_BYTES:
        return None
    # A trace keeps what it saw of shapes, so the check has other lengths, and the longest.
    draw, size = np.random.default_rng(0), len(model.tokenizer)
    lengths = (window // 4, window // 2, window // 3, window, window // 2 + 1, window // 8 + 1)
    first, second, *checks = (draw.integers(size, size=n).tolist() for n in lengths)
    example = {name: torch.from_numpy(one) for name, one in padded([first, second]).items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Unpadded(model, reference.features).eval(),
                tuple(example.values()),
                graph := io.BytesIO(),  # type: ignore[arg-type]
                input_names=list(example),
                dynamic_axes={name: {0: "windows", 1: "tokens"} for name in example},
                dynamo=False,  # The other exporter takes many seconds.
            )
        runtime = OnnxRuntime(graph.getvalue(), reference.width, reference.threads)
        for windows in (checks, checks[-1:]):
            expected = reference.embed(windows)
            if not np.abs(runtime.embed(windows) - expected).max() <= _TOLERANCE * expected.std():
                raise ValueError("its export gives other embeddings")
    except Exception as error:  # noqa: BLE001 (a model's own code may raise anything)
        logger.info("The encoder runs in torch, and not in ONNX Runtime: %s", error)
        return None
    return runtime
