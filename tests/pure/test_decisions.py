"""Rules of a decision that need no model: defaults, temperatures, tasks and their files."""

import math

import numpy as np
import pytest

from bicameral.api.dialects.batch import choice_confidence, score_confidence
from bicameral.decision.system1 import Scorer
from bicameral.errors import Conflict, ModelChanged
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from deployments import decide
from tests.support.pure import RecordingReader, model_config, spec_of
from tests.support.pure_graph import PureGraph
from tests.support.tasks import MOOD_TASK, asking

PLAIN = model_config(decide={"prompt": "plain"})
MOOD = Task.model_validate(MOOD_TASK)


async def log_odds(scorer, task=None):
    question = asking(MOOD, "a")
    first, second = (await scorer.decide(RecordingReader(), question, task)).probabilities
    return math.log(first / second)


async def test_a_temperature_divides_a_stock_models_log_odds_and_not_a_tasks():
    plain, tempered = (TaskScorer(PLAIN, spec_of(temperatures=t)) for t in ({}, {"choice": 4}))
    assert await log_odds(plain) == pytest.approx(4 * await log_odds(tempered))
    assert await log_odds(plain) != 0
    assert await log_odds(plain, MOOD) == await log_odds(tempered, MOOD)


async def test_a_task_that_was_fitted_to_another_prompt_is_refused():
    with pytest.raises(Conflict, match=r"task was fitted to the plain prompt, .* the chat one"):
        await log_odds(TaskScorer(model_config(), spec_of()), MOOD)


@pytest.mark.parametrize("asked", [{}, {"thinking": "on"}])
async def test_a_score_thinks_only_if_its_request_says_so(asked):
    client = PureGraph(decide={"thinking": "on"}).client
    for kind in ("noul", "score"):
        reply = await client.post("/v1/decide", json={"kind": kind, "question": "So?", **asked})
        assert ("thinking" in reply.json()) == (kind == "noul" or bool(asked))
    questions = {"n": {"type": "noul"}, "s": {"type": "score", "criteria": ["low", "high"]}}
    reply = await client.post("/v1/systemone", json={"state": "a", "questions": questions, **asked})
    thought = reply.json()["x_thinking"]
    assert (thought["n"]["used"], bool(thought["s"])) == (True, bool(asked))


def test_confidences_by_hand():
    assert choice_confidence([0.5, 0.25, 0.25]) == pytest.approx(0.25)
    assert score_confidence([0.1, 0.7, 0.2]) == pytest.approx(1 - 0.3 / (2 / 3))
    assert (score_confidence([0, 0, 1]), score_confidence(list(np.ones(3) / 3))) == (1, 0)


async def test_system1_follows_an_engines_new_files_and_refuses_the_old_fingerprint(monkeypatch):
    class Engine:
        spec, read, generate, features = spec_of(fingerprint="old"), None, None, None

        def describe(self, name):
            return self.spec

        def fingerprint(self):
            return self.spec.fingerprint

    async def call(method, kind, *arguments):
        return method(*arguments)

    monkeypatch.setattr(decide, "call", call)
    engine, config = Engine(), PureGraph().config
    cache = decide.PerModelCache(config, {"m": engine}, Scorer)
    old, _ = await cache.get("m", None)
    engine.spec = spec_of(fingerprint="new")
    assert (await cache.get("m", "old"))[0] is old
    assert (await cache.get("m", None))[0].info.fingerprint == "new"
    with pytest.raises(ModelChanged):
        await cache.get("m", "old")
