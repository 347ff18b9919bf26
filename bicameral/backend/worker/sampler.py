"""Lets label reads share a batch with requests for top log-probabilities.

vLLM's V1 sampler returns the label table for the whole batch as soon as one request has labels,
which blanks the top log-probabilities of the others. Its sampler for speculative decoding returns
no labels at all.
"""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import pad
from vllm.v1.outputs import LogprobsTensors, SamplerOutput
from vllm.v1.sample.metadata import SamplingMetadata
from vllm.v1.sample.rejection_sampler import RejectionSampler
from vllm.v1.sample.sampler import Sampler

from bicameral.backend.patching import overrides


@overrides(
    forward=["logits", "sampling_metadata"],
    gather_specific_token_logprobs=["logprobs", "logprob_token_ids", "sampled"],
)
class SharedBatchSampler(Sampler):  # type: ignore[misc]
    _top_count: int | None = None

    def forward(
        self, logits: torch.Tensor, sampling_metadata: SamplingMetadata, *args: Any, **kwargs: Any
    ) -> SamplerOutput:
        self._top_count = sampling_metadata.max_num_logprobs
        return super().forward(logits, sampling_metadata, *args, **kwargs)

    def gather_specific_token_logprobs(
        self, logprobs: torch.Tensor, logprob_token_ids: dict[int, list[int]], sampled: torch.Tensor
    ) -> LogprobsTensors:
        labels = super().gather_specific_token_logprobs(logprobs, logprob_token_ids, sampled)
        if self._top_count is None:
            return labels
        top_count = logprobs.shape[-1] if self._top_count < 0 else self._top_count
        top = self.gather_logprobs(logprobs, top_count, token_ids=sampled)
        return _merged(labels, top, logprob_token_ids)


@overrides(forward=["metadata", "draft_probs", "logits", "sampling_metadata"])
class LabelRejectionSampler(RejectionSampler):  # type: ignore[misc]
    def forward(
        self, metadata: Any, draft_probs: Any, logits: torch.Tensor, sampling: SamplingMetadata
    ) -> SamplerOutput:
        unlabelled = replace(sampling, logprob_token_ids=None)
        output = super().forward(metadata, draft_probs, logits, unlabelled)
        if not sampling.logprob_token_ids:
            return output
        # The table has a row for each request and each place that a draft could fill.
        width = output.sampled_token_ids.shape[1]
        starts = pad(metadata.cu_num_sampled_tokens[:-1], (1, 0))
        rows = starts[:, None] + torch.arange(width, device=starts.device)
        scores = logits[rows.flatten().clamp(max=len(logits) - 1)].float()
        wanted = {
            request * width + place: ids
            for request, ids in sampling.logprob_token_ids.items()
            for place in range(width)
        }
        labels = Sampler.gather_specific_token_logprobs(
            self.sampler,
            scores if self.is_logits_logprobs_mode else scores.log_softmax(-1),
            wanted,
            output.sampled_token_ids.flatten().clamp(min=0).long(),
        )
        top = output.logprobs_tensors
        output.logprobs_tensors = labels if top is None else _merged(labels, top, wanted)
        return output


def _merged(labels: LogprobsTensors, top: LogprobsTensors, rows: Container[int]) -> LogprobsTensors:
    """Those rows from the first table, and the others from the second."""
    has_labels = torch.tensor([[row in rows] for row in range(len(top.logprobs))])
    has_labels = has_labels.to(top.logprobs.device, non_blocking=True)
    width = max(labels.logprobs.shape[1], top.logprobs.shape[1])

    def by_row(of_labels: torch.Tensor, of_top: torch.Tensor) -> torch.Tensor:
        # Each request reads only its own columns, so the padding is never seen.
        of_labels, of_top = (pad(t, (0, width - t.shape[1])) for t in (of_labels, of_top))
        return torch.where(has_labels, of_labels, of_top)

    return LogprobsTensors(
        by_row(labels.logprob_token_ids, top.logprob_token_ids),
        by_row(labels.logprobs, top.logprobs),
        top.selected_token_ranks,
    )
