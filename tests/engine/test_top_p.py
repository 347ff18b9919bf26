import pytest
import torch
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

from bicameral.backend.worker.top_p import top_k_top_p


@pytest.mark.parametrize("vocabulary", [100, 3000])
@pytest.mark.parametrize("with_k", [False, True])
def test_the_tokens_that_are_kept_are_those_that_vllm_keeps(vocabulary, with_k):
    random = torch.Generator().manual_seed(0)
    spreads = torch.tensor([0.1, 1, 3, 8]).repeat_interleave(5)[:, None]
    logits = torch.randn(20, vocabulary, generator=random, dtype=torch.float64) * spreads
    p = torch.tensor([1e-6, 0.3, 0.8, 0.95, 1]).repeat(4)
    k = torch.tensor([1, 20, vocabulary, vocabulary]).repeat(5) if with_k else None
    expected = apply_top_k_top_p(logits.clone(), k, p)
    assert torch.equal(top_k_top_p(apply_top_k_top_p, logits.clone(), k, p), expected)
