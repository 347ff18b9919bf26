"""A worker that gives vLLM's plain server our CPU kernels, and nothing else of ours."""

from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker

from bicameral.backend.worker.fused_norm import fuse_norms
from bicameral.backend.worker.half_weights import half_weights
from bicameral.backend.worker.settings import checkpoint_dtype


class Worker(CPUWorker):  # type: ignore[misc]
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        with half_weights(checkpoint_dtype(self.model_config)):
            super().load_model(*args, **kwargs)
        if self.model_config.enforce_eager:
            fuse_norms(self.model_runner.get_model())
