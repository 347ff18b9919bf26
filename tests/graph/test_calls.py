"""What must survive the trip through Ray's proxy and between deployments."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import typesafe_sdk

from tests.support.models import KEYS
from tests.support.pictures import data_url, png
from tests.support.replies import says
from tests.support.scripts import ANSWER, THOUGHT

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
NOUL = {"kind": "noul", "question": "Is it?"}


def test_the_key_reaches_the_router(server):
    def status(path, **headers):
        return httpx.get(server.url + path, headers=headers, trust_env=False).status_code

    assert [status(path) for path in ("/health", "/console", "/v1/models")] == [200, 200, 401]
    assert status("/v1/models", authorization=f"Bearer {KEYS[1]}") == 200


def test_a_stream_adds_up_to_the_whole_reply(server):
    (choice,) = server.both_ways(CHAT, model="qwen", messages=says("hello"), temperature=0)
    assert (choice["reasoning"], choice["content"]) == (THOUGHT, ANSWER)


def test_each_model_answers_its_own_questions(server):
    def ask(model):
        return server.decide(model=model, state="a", **NOUL)

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(ask, ["smollm2", "qwen"] * 4))
    first, second = (reply["probabilities"] for reply in replies[:2])
    assert first != pytest.approx(second, abs=1e-2)
    found = [p for reply in replies for p in reply["probabilities"]]
    assert found == pytest.approx([*first, *second] * 4, abs=1e-4)


@pytest.mark.parametrize(
    ("path", "body", "field", "cause"),
    [
        ("/v1/decide", {**NOUL, "state": "word " * 5000}, "state", "4096"),
        ("/v1/decide", {**NOUL, "state": "word " * 5000, "system2_only": True}, "state", "4096"),
        ("/v1/decide", {**NOUL, "state": [{"image": data_url(png("red"))}]}, "state", "no images"),
        (TEXT, {"prompt": "a", "best_of": 3, "stream": True}, "best_of", "no longer"),
        (TEXT, {"prompt": "a", "logit_bias": {"99999": 1}, "stream": True}, "logit_bias", "99999"),
    ],
)
def test_an_error_keeps_its_status_field_and_cause(server, path, body, field, cause):
    error = server.refusal(path, 400, **body)
    assert (error["param"], cause in error["message"]) == (field, True)


def test_the_proxy_gives_the_sdk_a_request_id_and_passes_a_compressed_body(server):
    sdk = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key=KEYS[0], timeout=120)
    question = {"q": typesafe_sdk.Noul(instructions="Red?")}
    assert sdk.system_one({"log": ["red"] * 300}, question, model="qwen").request_id


def test_equal_request_ids_are_echoed_and_both_succeed(server):
    def ask(word):
        body = {"model": "qwen", "messages": says(word), "temperature": 0}
        body |= {"min_tokens": 60, "max_tokens": 60}
        return server.post(CHAT, json=body, headers={"X-Request-Id": "the-same"})

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(ask, ["hello", "end"] * 2))
    assert [reply.headers["x-request-id"] for reply in replies] == ["the-same"] * 4
    thoughts = [reply.json()["choices"][0]["message"]["reasoning"] for reply in replies]
    assert thoughts == [THOUGHT, "\nhmm\n"] * 2
    server.await_log(f"the-same -- POST {CHAT} 200", 4)


def test_the_load_metrics_header_passes_both_ways(server):
    body, headers = {"prompt": "a", "max_tokens": 1}, {"endpoint-load-metrics-format": "TEXT"}
    reply = server.post(TEXT, json=body, headers=headers)
    assert "kv_cache_usage" in reply.headers["endpoint-load-metrics"]
