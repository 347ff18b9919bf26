"""On a CPU, applies `top_p` without sorting the whole vocabulary for every token."""

from collections.abc import Callable
from functools import partial

import torch
from vllm.v1.sample.ops import topk_topp_sampler

from bicameral.backend.patching import patch, require

Filter = Callable[[torch.Tensor, torch.Tensor | None, torch.Tensor | None], torch.Tensor]
"""Takes logits, and `top_k` and `top_p` for each row. Excluded tokens get minus infinity."""

_CANDIDATES = 512


def skip_full_sorts() -> None:
    name, parameters = "apply_top_k_top_p", ["logits", "k", "p"]
    sorting = require(topk_topp_sampler, name)
    patch(topk_topp_sampler, name, partial(top_k_top_p, sorting), parameters)


def top_k_top_p(
    sorting: Filter, logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None
) -> torch.Tensor:
    """The same as `sorting`, which gets only the rows whose likeliest tokens fall short of `p`."""
    logits = sorting(logits, k, None)
    if p is None:
        return logits
    top, ids = logits.topk(min(_CANDIDATES, logits.shape[-1]))
    shares = (top - logits.logsumexp(-1, keepdim=True)).exp()
    totals = shares.cumsum(-1)
    top[:, 1:].masked_fill_(totals[:, :-1] >= p[:, None], -torch.inf)
    kept = torch.full_like(logits, -torch.inf).scatter_(-1, ids, top)
    unlimited = p >= 1
    kept[unlimited] = logits[unlimited]
    if (flat := (totals[:, -1] < p) & ~unlimited).any():
        kept[flat] = sorting(logits[flat], None, p[flat])
    return kept
