import cProfile
import json
import pstats
import tracemalloc
from unittest.mock import patch

import pytest

from bicameral.model import tokenizer
from tests.support.pure import spec_of
from tests.support.pure_graph import PureGraph

NOUL = {"kind": "noul", "question": "Is it?"}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("path", "field", "make", "most"),
    [
        ("/v1/completions", "n", lambda size: size, 128),
        ("/v1/completions", "n", str, 128),
        ("/v1/completions", "prompt", lambda size: ["a"] * size, 2048),
        ("/v1/embeddings", "input", lambda size: [[1, 2]] * size, 2048),
        ("/v1/completions", "stop", lambda size: ["a"] * size, 64),
        ("/v1/messages", "stop_sequences", lambda size: ["a" * size], 1024),
        ("/v1/chat/completions", "stop", lambda size: "a" * size, 1024),
        ("/v1/completions", "allowed_token_ids", lambda size: [1] * size, 1024),
        ("/v1/completions", "stop_token_ids", lambda size: [1] * size, 1024),
        ("/v1/completions", "logit_bias", lambda size: dict.fromkeys(range(size), 1), 1024),
        ("/tokenize", "prompt", lambda size: "a" * size, 4_000_000),
        (
            "/tokenize",
            "messages",
            lambda size: [{"content": "a" * (size // 2)}] * 2 + ["a" * (size % 2)],
            4_000_000,
        ),
        ("/v1/chat/completions", "messages", lambda size: [{"role": "user"}] * size, 20_000),
        ("/v1/messages", "messages", lambda size: [{"content": [{}] * (size - 1)}], 20_000),
        ("/v1/responses", "input", lambda size: [{"content": [{}] * (size - 1)}], 20_000),
        ("/v1/decide", "state", lambda size: [1] * size, 20_000),
        ("/v1/decide", "examples", lambda size: [{"state": "", "answer": True}] * size, 2048),
    ],
)
async def test_each_limit_is_exact_and_its_refusal_names_it(path, field, make, most):
    client = PureGraph().client
    assert (await client.post(path, json={**NOUL, field: make(most)})).status_code == 200
    error = (await client.post(path, json={**NOUL, field: make(most + 1)})).json()["error"]
    assert (error["code"], error["param"]) == (400, field)
    assert str(most) in error["message"]


@pytest.mark.parametrize(("size", "status"), [(2048, 200), (2049, 400)])
async def test_openais_dialect_has_the_same_limit_on_examples(size, status):
    body = {"input": "", "questions": [{"type": "predicate", "instructions": "Is it?"}]}
    body["examples"] = [{"state": "", "answer": True}] * size
    assert (await PureGraph().client.post("/v1/decisions", json=body)).status_code == status


@pytest.mark.parametrize(("depth", "status"), [(63, 200), (64, 400), (500, 400)])
async def test_json_may_be_64_levels_deep(depth, status):
    reply = await PureGraph().client.post("/v1/decide", json={**NOUL, "state": nested(depth)})
    assert reply.status_code == status
    assert status == 200 or "64 levels" in reply.text


async def test_a_body_of_countless_values_is_refused():
    reply = await PureGraph().client.post("/v1/decide", json={**NOUL, "state": [0] * 4_000_000})
    assert (reply.status_code, "4000000 values" in reply.text) == (413, True)


async def test_the_parts_of_all_examples_and_items_count_together():
    client, half = PureGraph().client, [1] * 10_001
    examples = [{"state": half, "answer": True}] * 2
    assert (await client.post("/v1/decide", json={**NOUL, "examples": examples})).status_code == 400
    batch = await client.post("/v1/decide/batch", json={**NOUL, "state": half, "items": [{}, {}]})
    assert (batch.status_code, "20000 parts" in batch.text) == (413, True)
    asked = {"input": [{}] * 20_001, "questions": []}
    assert "20000" in (await client.post("/v1/decisions", json=asked)).text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/systemone", {"questions": {f"q{i}": {"type": "noul"} for i in range(400)}}),
        ("/v1/decide", {"kind": "choice", "question": "Which?", "options": list("abcdef")}),
    ],
)
async def test_a_state_that_cannot_fit_is_refused_before_any_pass(path, body):
    graph = PureGraph(spec=spec_of(context=512))
    reply = await graph.client.post(path, json={**body, "state": "word " * 20_000})
    assert (reply.is_client_error, "far more than fit" in reply.text) == (True, True)
    assert graph.max_in_flight == 0


async def test_a_state_that_is_too_long_is_tokenized_in_part_and_for_one_question():
    graph, state = PureGraph(spec=spec_of(context=4096)), "\u4e2d" * 17_000
    questions = {str(number): {"type": "noul"} for number in range(400)}
    with patch.object(tokenizer, "_encoding", wraps=tokenizer._encoding) as encoded:
        body = {"state": state * 2, "questions": questions}
        reply = await graph.client.post("/v1/systemone", json=body)
    assert (reply.status_code, "far more than fit" in reply.text) == (422, True)
    assert graph.max_in_flight == 1
    assert max(len(call.args[1]) for call in encoded.call_args_list) == 4 * 4096


async def test_the_reply_says_whether_the_state_was_cut():
    client, questions = PureGraph().client, {"questions": {"q": {"type": "noul"}}}

    async def post(path, **body):
        return (await client.post(path, json=body)).json()

    short = await post("/v1/decide", **NOUL, state=["ab", "c"], truncate_state=3)
    cut = await post("/v1/decide", **NOUL, state=["ab", "cd", "e"], truncate_state=3)
    assert (short["truncated"], cut["truncated"]) == (False, True)
    assert cut["probabilities"] == short["probabilities"]
    whole = await post("/v1/systemone", **questions, state="abc")
    cut = await post("/v1/systemone", **questions, state="abcd", truncate_state=3)
    assert (cut["answers"], cut["x_truncated"]) == (whole["answers"], True)


async def test_cors_is_off_unless_configured():
    asks = {"origin": "https://app.example", "access-control-request-method": "POST"}
    client = PureGraph().client
    for reply in (
        await client.options("/v1/decide", headers=asks),
        await client.post("/v1/decide", json=NOUL, headers=asks),
    ):
        assert "access-control-allow-origin" not in reply.headers


def choice(count, **more):
    options = [f"option {i} of many" for i in range(count)]
    return "/v1/decide", {"kind": "choice", "question": "Which?", "options": options, **more}


GROWING = {
    "state": lambda k: ("/v1/decide", {**NOUL, "state": "a few words " * 100 * k}),
    "parts": lambda k: ("/v1/decide", {**NOUL, "state": ["a", {"b": 1}] * 50 * k}),
    "letters": lambda k: choice(20 * k),
    "tournament": lambda k: choice(25 * k, strategy="tournament"),
    "examples": lambda k: (
        "/v1/decide",
        {**NOUL, "examples": [{"state": "a", "answer": True}] * 20 * k},
    ),
    "questions": lambda k: (
        "/v1/systemone",
        {"state": "s", "questions": {f"q{i}": {"type": "noul"} for i in range(40 * k)}},
    ),
    "messages": lambda k: (
        "/v1/chat/completions",
        {"messages": [{"role": "user", "content": "an image " * 20}] * 20 * k},
    ),
}


@pytest.mark.parametrize("part", GROWING)
async def test_work_and_memory_grow_linearly(part):
    """Counted in function calls and bytes, which a busy machine does not change."""
    client = PureGraph().client

    async def cost(times):
        path, body = GROWING[part](times)
        tracemalloc.start()
        with cProfile.Profile() as profile:
            assert (await client.post(path, json=body)).status_code == 200
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return pstats.Stats(profile).total_calls, peak

    await cost(1)
    default, tenfold = await cost(1), await cost(10)
    assert tenfold[0] <= 11 * default[0]
    assert tenfold[1] <= 11 * default[1]
