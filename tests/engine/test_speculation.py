"""Decisions on an engine with n-gram drafts, against the same engine without them."""

import asyncio
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save

from bicameral.cli.checks.run import check_server
from bicameral.decision.reader import Pooling, Read
from bicameral.model.prompt import Tokens
from tests.support.engine import post
from tests.support.local_graph import local_server
from tests.support.models import INSPECTED, TINY_ENGINE

NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
NAMES = ("plain", "drafting")
PROMPT = Tokens(list(range(300, 340)))


@pytest.fixture(scope="module")
def server(tiny_models):
    def model(name, **flags):
        head = {"adapter": tiny_models.adapter(tiny_models.qwen), "name": f"{name}-head"}
        return {
            "name": name,
            "source": str(tiny_models.qwen),
            "cpu_threads": 1,
            "engine": {**TINY_ENGINE, **INSPECTED, "max_num_seqs": 16, **flags},
            "sampling": {"temperature": 0},
            "decide": {"head": head},
        }

    with local_server(
        {"models": [model("plain"), model("drafting", speculative_config=NGRAM)]}
    ) as one:
        yield one


async def mixed_batch(engine, name):
    """Replies that repeat themselves, so that they have drafts, with every kind of read beside."""
    torch.manual_seed(0)
    classifier = save({"weight": torch.randn(3, 128), "bias": torch.randn(3)})
    reads = [
        Read(PROMPT, list(range(400, 656))),
        Read(PROMPT, [5, 6], f"{name}-head"),
        Read(PROMPT, [0, 1, 2], pooling=Pooling(3, "digest", classifier)),
    ]
    asked = {"prompt": "so so so so", "max_tokens": 60, "ignore_eos": True, "temperature": 0}
    asked |= {"allowed_token_ids": [400, 401], "return_tokens_as_token_ids": True}
    wanted = ({"logprobs": 2}, {"logprobs": 2, "logprob_token_ids": [7, 8]})
    replies = asyncio.gather(*(post(engine, "/v1/completions", **asked, **one) for one in wanted))
    rounds = []
    while not replies.done():
        cold = (replace(one, prompt=replace(PROMPT, cache_key=str(len(rounds)))) for one in reads)
        found = await asyncio.gather(*map(engine.reader.read, cold))
        rounds.append([value for one in found for value in one.values])
    tops = [reply["choices"][0]["logprobs"]["top_logprobs"] for reply in replies.result()]
    return rounds, [top for own in tops for top in own]


def test_reads_and_replies_share_steps_with_drafts_and_are_unchanged(server):
    server.in_worker("drafting", "scheduled_steps")
    (plain, *_), plain_tops = server.run(mixed_batch(server.engines["plain"], "plain"))
    rounds, tops = server.run(mixed_batch(server.engines["drafting"], "drafting"))
    steps = server.in_worker("drafting", "scheduled_steps")
    assert sum(40 in step and any(1 < count <= 4 for count in step) for step in steps) > 3
    assert rounds == [pytest.approx(plain, abs=1e-3)] * len(rounds)
    assert tops == [pytest.approx(top, abs=1e-3) for top in plain_tops]


@pytest.mark.parametrize("early_exit", [False, {"reads": 1, "confidence": 0, "step_tokens": 2}])
def test_a_thought_and_its_answer_are_unchanged(server, early_exit):
    asked = {"kind": "choice", "question": "Which?", "options": ["red", "blue"], "thinking": "on"}
    asked |= {"state": "</think>\n\nso the sky", "think_budget": 40, "return_reasoning": True}
    plain, drafted = (server.decide(model=one, early_exit=early_exit, **asked) for one in NAMES)
    assert drafted["probabilities"] == pytest.approx(plain["probabilities"], abs=1e-3)
    for key in ("reasoning", "think_tokens", "finished_within_budget"):
        assert drafted["thinking"][key] == plain["thinking"][key]


def test_drafts_are_sampled_with_the_requests_own_settings(server):
    """With `top_k` of 1, any temperature gives the greedy reply."""
    asked = {"prompt": "so so so so", "max_tokens": 40, "allowed_token_ids": [400, 401]}
    greedy = server.ok("/v1/completions", model="plain", temperature=0, **asked)
    sampled = server.ok("/v1/completions", model="drafting", temperature=1.9, top_k=1, **asked)
    assert sampled["choices"][0]["text"] == greedy["choices"][0]["text"]


def test_the_doctor_passes_it(server):
    found = []
    asyncio.run(check_server(server.url, "drafting", False, None, 64, found.append))
    assert [one for one in found if one.status == "fail"] == []
