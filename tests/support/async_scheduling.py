"""Importing this in an engine's process schedules it asynchronously, as on a GPU.

vLLM turns that off on a CPU. CUDA's streams and events are replaced by ones that do nothing.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from vllm.config import SchedulerConfig

from tests.support import worker_extension

SchedulerConfig.async_scheduling = property(lambda _: True, lambda *_: None)
torch.cuda.Event = lambda **_: Mock()
torch.cuda.current_stream = Mock
torch.cuda.stream = nullcontext


class Inspection(worker_extension.Inspection):
    def hides_sampled_ids(self):
        """Whether the host has had placeholders in place of sampled ids."""
        return bool((self.model_runner.input_batch.token_ids_cpu == -1).any())
