"""Starts vLLM's engine process from a fork server that has already imported vLLM.

A spawned process takes ten seconds over its imports, and the tests start dozens. The graph on Ray,
and the tests of compilation and of several ranks, still spawn theirs.
"""

import os
from contextlib import contextmanager
from multiprocessing import forkserver, reduction
from multiprocessing.context import ForkServerContext, ForkServerProcess
from unittest.mock import patch

# These are read at import, so they are fixed for every engine that is forked.
_AT_IMPORT = {"TORCH_COMPILE_DISABLE": "1", "VLLM_LOGGING_LEVEL": "INFO"}
_PRELOADED = [
    "vllm.v1.engine.core",
    "bicameral.backend.worker.worker",
    "vllm.v1.worker.cpu_model_runner",
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.transformers",
]


class _Process(ForkServerProcess):
    """Gets the environment and the output streams of its parent, as a spawned process would."""

    def __getstate__(self):
        streams = [reduction.DupFd(descriptor) for descriptor in (1, 2)]
        return {**vars(self), "_environment": dict(os.environ), "_streams": streams}

    def run(self):
        import torch

        os.environ.clear()
        os.environ.update(self._environment)
        for descriptor, stream in enumerate(self._streams, 1):
            os.dup2(stream.detach(), descriptor)
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        super().run()


class _Context(ForkServerContext):
    Process = _Process


def warm_up():
    """Returns at once. The server imports vLLM while the tests go on."""
    forkserver.set_forkserver_preload(_PRELOADED)
    with patch.dict(os.environ, _AT_IMPORT):
        forkserver.ensure_running()


def inspect_models_in_process():
    """On a new machine, vLLM would start a process to import each architecture's class."""
    return patch("vllm.model_executor.models.registry._run_in_subprocess", lambda call: call())


@contextmanager
def forked(model=None):
    if model and (model.ranks > 1 or not model.eager_on_cpu):
        yield
        return
    warm_up()
    with patch("vllm.v1.engine.utils.get_mp_context", _Context), inspect_models_in_process():
        yield
