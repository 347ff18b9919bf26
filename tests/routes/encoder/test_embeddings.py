"""The encoder and the tasks, as OpenAI's client sees them."""

import openai
import pytest
from sentence_transformers import SentenceTransformer

from bicameral.client import Client
from tests.support.models import EMBEDDER

TEXTS = ["Where is my parcel?", "Wo ist mein Paket?", "Where is my parcel?"]


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def test_embeddings_are_the_encoders_own(server, client):
    expected = SentenceTransformer(EMBEDDER, device="cpu").encode(TEXTS, normalize_embeddings=True)
    reply = client.embeddings.create(model=EMBEDDER, input=TEXTS)  # It asks for base64.
    assert [one.embedding for one in reply.data] == [pytest.approx(v, abs=1e-5) for v in expected]
    one = server.ok("/v1/embeddings", input=TEXTS[0], dimensions=384)
    assert one["data"][0]["embedding"] == pytest.approx(expected[0], abs=1e-5)
    assert (one["model"], one["usage"]["prompt_tokens"]) == (EMBEDDER, 7)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": ["a", ""]}, "input[1]"),
        ({"input": [[1, 2]]}, "input[0]"),
        ({"input": "a" * 100_001}, "input[0]"),
        ({"input": []}, "input"),
        ({"input": "a", "dimensions": 8}, "dimensions"),
        ({"input": "a", "truncate_prompt_tokens": 8}, "truncate_prompt_tokens"),
    ],
)
def test_what_the_encoder_cannot_honour_is_refused(server, fields, param):
    assert server.refusal("/v1/embeddings", 400, **fields)["param"] == param


def test_a_task_is_listed_once_it_has_a_live_version(server, client):
    with Client(server.url) as tasks:
        tasks.put_task("listed", question="Which is listed?", options=["parcel", "refund"])
        with pytest.raises(openai.NotFoundError, match="no model is named 'task/listed'"):
            client.models.retrieve("task/listed")
        tasks.fit("listed", promote=True)
        assert {"task/listed", EMBEDDER} <= {one.id for one in client.models.list()}
        assert client.models.retrieve("task/listed").id == "task/listed"
        assert server.get(f"/v1/models/{EMBEDDER}").json()["id"] == EMBEDDER
        tasks.delete_task("listed")
