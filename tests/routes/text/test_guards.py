"""What a request cannot make the server do."""

import pytest

from tests.support.pictures import png

SHORT = {"model": "random", "prompt": "a", "max_tokens": 2}
HUGE = 1 << 62


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": [10**6]},
        {"prompt": [-1]},
        {"prompt": [1 << 70]},
        {"prompt": ""},
        {"prompt": [[]]},
        {"allowed_token_ids": [10**6]},
        {"allowed_token_ids": [5] * 1024},
        {"allowed_token_ids": [5], "stop_token_ids": [5], "min_tokens": 2},
        {"logit_bias": {"1000000": 1}},
        {"logit_bias": {"x": 1}},
        {"stop_token_ids": [-1], "min_tokens": 1},
        {"logprob_token_ids": [10**6], "logprobs": 1},
        {"logprobs": HUGE},
        {"prompt_logprobs": HUGE},
        {"top_k": HUGE},
        {"top_k": 1 << 70},
        {"seed": -HUGE},
        {"priority": -HUGE},
        {"max_tokens": 1 << 70},
        {"min_tokens": 1 << 70, "max_tokens": None},
        {"temperature": 1e-300},
        {"top_p": 1e-300},
        {"repetition_penalty": 1e308},
        {"repetition_penalty": 1e-308},
        {"stream_interval": 1 << 70},
        {"thinking_token_budget": 1 << 70},
        {"vllm_xargs": {"a": 1 << 70}},
        {"n": 128},
        {"n": 128, "use_beam_search": True, "max_tokens": 1},
        {"stop": [str(i) for i in range(64)]},
        {"structured_outputs": {"regex": "("}},
        {"structured_outputs": {"json": {"$ref": "#"}}},
        {"structured_outputs": {"choice": ["a"]}, "allowed_token_ids": [5]},
    ],
    ids=lambda change: str(change)[:60],
)
def test_no_request_stops_the_engine(server, change):
    reply = server.post("/v1/completions", json={**SHORT, **change})
    assert reply.status_code in (200, 400), reply.text
    assert server.ok("/v1/completions", **SHORT, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_as_many_stop_strings_as_the_limit_says_are_taken(server):
    assert server.ok("/v1/completions", **SHORT, stop=[f"#{i}#" for i in range(64)])["choices"]


@pytest.mark.parametrize("tokens", [[10**6], [-1], [1 << 70]])
def test_ids_outside_the_vocabulary_cannot_be_detokenized(server, tokens):
    assert server.refusal("/detokenize", 400, model="random", tokens=tokens)["param"] == "tokens"


def image_requests(url):
    def said(part):
        return [{"role": "user", "content": [part]}]

    chat = said({"type": "image_url", "image_url": {"url": url}})
    response = said({"type": "input_image", "image_url": url, "detail": "auto"})
    message = said({"type": "image", "source": {"type": "url", "url": url}})
    return [
        ("/v1/decide", {"kind": "noul", "question": "Red?", "state": [{"image": url}]}),
        ("/v1/systemone", {"state": "", "images": [url], "questions": {"q": {"type": "noul"}}}),
        (
            "/v1/decisions",
            {"input": response, "questions": [{"type": "predicate", "instructions": "Red?"}]},
        ),
        ("/v1/chat/completions", {"messages": chat, "max_tokens": 1}),
        ("/v1/chat/completions/render", {"messages": chat}),
        ("/tokenize", {"messages": chat}),
        ("/v1/responses", {"input": response, "max_output_tokens": 1}),
        ("/v1/messages", {"messages": message, "max_tokens": 1}),
    ]


def test_no_route_fetches_a_url_or_reads_a_file(server, host, tmp_path):
    url, asked = host
    (file := tmp_path / "red.png").write_bytes(png("red"))
    for place in (f"{url}/red", file.as_uri(), str(file)):
        for path, body in image_requests(place):
            reply = server.post(path, json={"model": "vision", **body})
            assert reply.status_code in (400, 422), (place, path, reply.text)
            assert any(word in reply.text.lower() for word in ("url", "local", "image")), reply.text
    schema = {"structured_outputs": {"json": {"$ref": f"{url}/schema"}}}
    assert server.post("/v1/completions", json={**SHORT, **schema}).status_code < 500
    assert asked == []
