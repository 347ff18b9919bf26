"""The classifiers and adapters that our worker applies to hidden states, in a shared batch."""

import asyncio
import json
import os
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from bicameral.decision.reader import Read
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import ConfigError
from bicameral.model.prompt import Tokens
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.tasks.scorer import TaskScorer, classifier_prompt
from tests.support.engine import post, prepare_engine, running_engine
from tests.support.reference import Reference
from tests.support.tasks import classifier_features
from tests.support.tiny_models import TEMPERATURES

OPTIONS = ("red", "green", "blue")
STATES = ["red", "the first step " * 30, "so check the sum " * 9, "red"]


def write_task(folder, source, width):
    (folder / "colour").mkdir()
    task = {
        "version": 1,
        "model": str(source),
        "kind": "choice",
        "question": "Which?",
        "options": OPTIONS,
    }
    (folder / "colour/task.json").write_text(json.dumps({**task, "answerer": {"method": "head"}}))
    torch.manual_seed(0)
    head = {"weight": 0.2 * torch.randn(3, 2 * width), "bias": torch.randn(3)}
    save_file(head, folder / "colour/head.safetensors")
    return head


async def test_task_heads_hold_in_chunks_and_beside_other_requests(tiny_models, tmp_path):
    source = tiny_models.untrained("llama")
    head, reference = write_task(tmp_path, source, 64), Reference(source)
    flags = {"max_num_batched_tokens": 32, "max_num_seqs": 16}
    async with running_engine(source, engine=flags, decide={"tasks": tmp_path}) as engine:
        scorer = TaskScorer(engine._model, engine.spec, engine.tasks)
        questions = [
            Question("choice", "Which?", OPTIONS, (state,), task="colour") for state in STATES
        ]
        chat = {"prompt": "a", "max_tokens": 30, "ignore_eos": True, "temperature": 0}
        alone = await post(engine, "/v1/completions", **chat)
        for _ in ("cold", "warm"):
            work = [scorer.decide(engine.reader, question) for question in questions]
            beside, *answers = await asyncio.gather(post(engine, "/v1/completions", **chat), *work)
            assert beside["choices"] == alone["choices"]
            for state, answer in zip(STATES, answers, strict=True):
                scores = (
                    head["weight"] @ classifier_features(reference, "Which?", state) + head["bias"]
                )
                assert answer.probabilities == pytest.approx(scores.softmax(0).tolist(), abs=1e-3)
        found = await engine.reader.features(
            *classifier_prompt(PromptTokenizer(engine.spec), "Which?", (STATES[1],))
        )
        assert found == pytest.approx(
            classifier_features(reference, "Which?", STATES[1]).tolist(), abs=1e-3
        )


def test_a_task_of_another_model_or_width_is_refused(tiny_models, tmp_path):
    source = tiny_models.untrained("llama")
    write_task(tmp_path, source, 65)
    for model, cause in [(source, "this model needs"), (tiny_models.qwen, "was fitted for")]:
        with patch.dict(os.environ), pytest.raises(ConfigError, match=cause):
            prepare_engine(model, decide={"tasks": tmp_path})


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
