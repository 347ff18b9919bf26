"""The classifiers and adapters that our worker applies to hidden states, in a shared batch."""

import asyncio
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import save

from bicameral.backend.serving import classifier_cache
from bicameral.decision.reader import Read
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import Conflict, WeightsNotLoaded
from bicameral.model.prompt import Tokens
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.tasks.classifiers.head import classifier_prompt
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from tests.support.engine import post, running_engine
from tests.support.reference import Reference
from tests.support.tasks import asking, classifier_features
from tests.support.tiny_models import TEMPERATURES

OPTIONS = ("red", "green", "blue")
STATES = ["red", "the first step " * 30, "so check the sum " * 9, "red"]


def colour_task(width, seed=0):
    fields = {"model": "m", "kind": "choice", "question": "Which?", "options": OPTIONS}
    torch.manual_seed(seed)
    head = {"weight": 0.2 * torch.randn(3, 2 * width), "bias": torch.randn(3)}
    return Task(version=1, answerer={"method": "head"}, **fields), head


async def test_task_heads_hold_in_chunks_and_beside_other_requests(tiny_models):
    source = tiny_models.untrained("llama")
    (task, head), reference = colour_task(64), Reference(source)
    flags = {"max_num_batched_tokens": 32, "max_num_seqs": 16}
    async with running_engine(source, engine=flags) as engine:
        scorer = TaskScorer(engine._model, engine.spec)

        def decide(state, digest, head=None):
            question = asking(task, state, digest=digest)
            return scorer.decide(engine.reader, question, task, head and save(head))

        def expected(state, head):
            scores = head["weight"] @ classifier_features(reference, "Which?", state) + head["bias"]
            return pytest.approx(scores.softmax(0).tolist(), abs=1e-3)

        chat = {"prompt": "a", "max_tokens": 30, "ignore_eos": True, "temperature": 0}
        alone = await post(engine, "/v1/completions", **chat)
        with pytest.raises(WeightsNotLoaded):
            await decide("red", "first")
        for sent in (head, None):
            work = [decide(state, "first", sent) for state in STATES]
            beside, *answers = await asyncio.gather(post(engine, "/v1/completions", **chat), *work)
            assert beside["choices"] == alone["choices"]
            assert [one.probabilities for one in answers] == [expected(s, head) for s in STATES]
        found = await engine.reader.features(
            *classifier_prompt(PromptTokenizer(engine.spec), "Which?", (STATES[1],))
        )
        assert found == pytest.approx(
            classifier_features(reference, "Which?", STATES[1]).tolist(), abs=1e-3
        )

        with pytest.raises(Conflict, match="this model needs 128"):
            await decide("red", "too wide", colour_task(65)[1])
        # With room for none, each evicts the idle ones, and never one that a request is using.
        heads = {str(seed): colour_task(64, seed)[1] for seed in (1, 2, 3)}
        with patch.object(classifier_cache, "MAX_BYTES", 1):
            answers = await asyncio.gather(*(decide(STATES[1], *one) for one in heads.items()))
        assert [one.probabilities for one in answers] == [
            expected(STATES[1], h) for h in heads.values()
        ]
        with pytest.raises(WeightsNotLoaded):
            await decide("red", "first")


async def test_an_adapter_over_vllms_vocabulary_limit_is_applied_before_the_cap(tiny_models):
    shape = {"vocab_size": 262_144, "final_logit_softcapping": 2.0, "attn_logit_softcapping": None}
    source = tiny_models.untrained(
        "gemma2", tie_word_embeddings=True, query_pre_attn_scalar=32, **shape
    )
    adapter = tiny_models.adapter(source, scale=0.5)
    question = Question("choice", "Which?", OPTIONS, ("the sky",))
    base = Read(Tokens(list(range(300, 320))), list(range(400, 410)))
    async with running_engine(source, decide={"head": {"adapter": adapter}}) as engine:
        answer, beside = await asyncio.gather(
            Scorer(engine._model, engine.spec).decide(engine.reader, question),
            engine.reader.read(base),
        )
    expected = Reference(source, adapter).trained(
        adapter / "decision_head.json",
        TEMPERATURES["choice"],
        "choice",
        "the sky",
        "Which?",
        OPTIONS,
        "<bos>",
    )
    assert np.log(answer.probabilities) == pytest.approx(np.log(expected), abs=1e-3)
    assert beside.values == pytest.approx(
        Reference(source).logprobs(base.prompt.ids)[base.labels], abs=1e-3
    )
