"""Tasks that use the real engine, and are fitted on the running server."""

import numpy as np
import pytest
from safetensors.numpy import load

from bicameral.client import Client
from tests.support.models import SMOLLM
from tests.support.reference import Reference, softmax
from tests.support.tasks import TEAMS, TICKETS, TRAFFIC, classifier_features

OUTSIDE = ["What is the capital of Peru?", "Tell me a joke", "Is it going to rain?", "Sing a song"]


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


def test_a_model_task_is_fitted_on_the_running_engine_and_equals_transformers(client):
    client.put_task("by-model", question="Whose is it?", none_label="none")
    client.add_rows("by-model", TICKETS)
    client.add_rows("by-model", [(text, "none") for text in OUTSIDE])
    version = client.fit("by-model", features="model", promote=True)
    assert (version.method, version.precision, len(version.revision)) == ("head", "float32", 40)
    head, smol = load(client.download("by-model", 1)[1]), Reference(SMOLLM)
    for text in ("Where is my package?", "Tell me a story"):
        scores = (
            head["weight"] @ classifier_features(smol, "Whose is it?", text).numpy() + head["bias"]
        )
        answer, expected = client.decide(text, task="by-model"), softmax(scores[:4])
        assert answer.probabilities == pytest.approx(expected, abs=1e-3)
        assert 1 - answer.out_of_scope == pytest.approx(
            (4 * max(expected) - 1) / 3 * softmax(scores[4:])[0], abs=1e-3
        )
    client.put_task("by-model", max_error=0.5)
    found = client.certify("by-model", 1, TRAFFIC[:10])
    answers = client.decide_batch([text for text, _ in TRAFFIC[:10]], task="by-model")
    assert sum(one.accepted for one in answers) == pytest.approx(10 * found.coverage, abs=1)
    assert found.coverage > 0.5
    client.delete_task("by-model")


def test_system_2_teaches_system_1(client):
    client.put_task("taught", question="Who takes it?", log={"days": 1}, audit_rate=0)
    client.add_rows("taught", TICKETS)
    client.fit("taught", features="encoder", promote=True)
    asked = {
        "task": "taught",
        "thinking": "auto",
        "threshold": 0.7,
        "think_budget": 4,
        "debug": True,
    }
    unsure = min(OUTSIDE, key=lambda text: client.decide(text, task="taught").probability)
    before = client.decide(unsure, **asked)
    assert before.thinking["used"]
    taught = before.thinking["system2"]
    fit = {"use_model_labels": True, "min_model_confidence": max(taught)}
    assert len(client.review("taught")) == len(OUTSIDE)
    assert client.fit("taught", features="encoder", promote=True, **fit).model_labelled_rows == 1
    after = client.decide(unsure, **asked)
    assert (after.thinking["used"], after.choice) == (False, TEAMS[np.argmax(taught)])
    client.delete_task("taught")
