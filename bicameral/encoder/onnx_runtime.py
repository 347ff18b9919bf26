"""Runs an exported encoder in ONNX Runtime. It needs no torch, so a Router can hold one."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_BATCH_TOKENS = 192
"""The windows of a batch are one sequence, so past this its attention costs more than is saved."""


def padded(windows: list[list[int]]) -> dict[str, NDArray[np.int64]]:
    lengths = np.array(list(map(len, windows)))
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, "i8")
    ids[mask] = np.concatenate(windows)
    return {"input_ids": ids, "attention_mask": mask.astype("i8")}


class OnnxRuntime:
    def __init__(self, graph: bytes, width: int, workers: int) -> None:
        # By default it reports to its maker. It reads this as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.graph, self.width, self.workers = graph, width, workers
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Threads with a batch each never wait for one another.
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def fits(self, lengths: Sequence[int]) -> bool:
        return sum(lengths) <= _BATCH_TOKENS

    def embed(self, windows: list[list[int]]) -> NDArray[np.float32]:
        vectors: NDArray[np.float32] = self._session.run(None, padded(windows))[0]
        return vectors[:, : self.width]
