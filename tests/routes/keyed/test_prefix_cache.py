"""What one key sent does not show in another's use of the prefix cache."""

import uuid
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from bicameral.api.dialects.near_misses import near_miss
from bicameral.api.routes.task_chat import KNOWN_FIELDS
from tests.support.models import KEYS

NOUL = {"kind": "noul", "question": "So?"}


def chat(text, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1, **more}


ROUTES = {
    "decide": ("/v1/decide", lambda text: NOUL | {"state": text}),
    "system 2": (
        "/v1/decide",
        lambda text: NOUL | {"state": text, "system2_only": True, "think_budget": 2},
    ),
    "batch": ("/v1/decide/batch", lambda text: NOUL | {"items": [{"state": text}]}),
    "typesafe": (
        "/v1/systemone",
        lambda text: {"state": text, "questions": {"q": {"type": "noul"}}},
    ),
    "decisions": (
        "/v1/decisions",
        lambda text: {"input": text, "questions": [{"type": "predicate", "instructions": "So?"}]},
    ),
    "chat": ("/v1/chat/completions", chat),
    "beams": ("/v1/chat/completions", lambda text: chat(text, use_beam_search=True, n=2)),
    "completions": ("/v1/completions", lambda text: {"prompt": text, "max_tokens": 1}),
    "responses": ("/v1/responses", lambda text: {"input": text, "max_output_tokens": 1}),
    "messages": ("/v1/messages", chat),
}


def post(server, key, path, body):
    reply = server.post(path, json=body, headers={"authorization": f"Bearer {key}"})
    assert reply.status_code == 200, reply.text
    return reply.json()


def new_text():
    return f"{uuid.uuid4().hex} " * 5


@contextmanager
def engine_requests(server, model, method):
    """Gives a list of each request's salt and cached tokens, which not every route reports."""
    llm, seen = server.engines[model].llm, []
    call = getattr(llm, method)

    async def watched(prompt, *arguments, **options):
        seen.append(record := {"salt": prompt.get("cache_salt")})
        async for output in call(prompt, *arguments, **options):
            record.setdefault("cached", output.num_cached_tokens)
            yield output

    with patch.object(llm, method, watched):
        yield seen


@pytest.mark.parametrize("route", ROUTES)
def test_a_prefix_is_shared_only_within_one_key_and_one_salt(server, route):
    (path, body_of), text, salt = ROUTES[route], new_text(), uuid.uuid4().hex

    def first_request(key, **more):
        with engine_requests(server, "tiny", "generate") as seen:
            post(server, key, path, {"model": "tiny", **body_of(text), **more})
        return seen[0]

    cold, warm = first_request(KEYS[0]), first_request(KEYS[0])
    opening = cold["cached"]  # Earlier prompts may have begun with the same words.
    assert warm["cached"] > opening + 32
    assert first_request(KEYS[1])["cached"] <= opening
    assert first_request(KEYS[0], cache_salt=salt)["cached"] == 0
    assert first_request(KEYS[0], cache_salt=salt)["cached"] == warm["cached"]
    assert first_request(KEYS[1], cache_salt=salt)["cached"] == 0
    for forged in (cold["salt"], cold["salt"].partition(":")[2]):
        assert first_request(KEYS[1], cache_salt=forged)["cached"] <= opening


def test_cached_tokens_do_not_show_what_another_key_sent(server):
    body = chat(new_text(), model="tiny", cache_salt="same")
    replies = [post(server, key, "/v1/chat/completions", body) for key in (*KEYS, *KEYS)]
    cached = [one["usage"]["prompt_tokens_details"]["cached_tokens"] for one in replies]
    assert cached[:2] == [0, 0]
    assert cached[2] == cached[3] > 0


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "embedder", "input": "a"}),
        ("/pooling", {"model": "embedder", "input": "a", "task": "embed"}),
        ("/classify", {"model": "ranker", "input": "a"}),
        ("/score", {"model": "ranker", "queries": "a", "documents": "b"}),
        ("/rerank", {"model": "ranker", "query": "a", "documents": ["b"]}),
    ],
)
def test_a_pooling_request_reaches_the_engine_with_its_keys_salt(server, path, body):
    """These models cache no prefix, but a causal embedding model does."""
    with engine_requests(server, body["model"], "encode") as seen:
        for key in (KEYS[0], KEYS[0], KEYS[1]):
            post(server, key, path, body)
        post(server, KEYS[1], path, body | {"cache_salt": seen[0]["salt"]})
    first, again, other, forged = (one["salt"] for one in seen)
    assert first == again
    assert len({first, other, forged, None}) == 4


def test_a_task_chat_takes_no_field_of_vllms_for_a_misspelling():
    found = (near_miss({name: 1}, KNOWN_FIELDS) for name in ChatCompletionRequest.model_fields)
    assert [one for one in found if one] == []
