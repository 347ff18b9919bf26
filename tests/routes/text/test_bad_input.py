import pytest

from tests.support.pictures import data_url, png

GOOD = {"kind": "choice", "question": "Which?", "options": ["a", "b"]}
PICTURE = [{"image": data_url(png("red"))}]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"options": ["a"]}, "options"),
        ({"options": ["a"] * 257}, "options"),
        ({"options": None}, "options"),
        ({"options": ["a", 2]}, "options[1]"),
        ({"kind": "maybe"}, "kind"),
        ({"question": None}, "question"),
        ({"threshold": 7}, "threshold"),
        ({"think_budget": -1}, "think_budget"),
        ({"strategy": "best"}, "strategy"),
        ({"state": "word " * 5000}, "state"),
        ({"state": "word " * 5000, "system2_only": True}, "state"),
        ({"question": "word " * 5000}, "question"),
        ({"state": ["a", {"image": data_url(b"broken")}], "model": "vision"}, "state[1]"),
        ({"state": PICTURE}, "state"),
        ({"state": ["a", {"type": "text"}]}, "state[1]"),
        ({"state": [{"type": "text", "text": None}]}, "state[0]"),
        ({"state": [{"type": "image_url"}]}, "state[0]"),
        ({"truncate_state": 0}, "truncate_state"),
        ({"state": PICTURE * 20, "model": "vision"}, "state"),
        ({"examples": [{"state": "x", "answer": "c"}]}, "examples[0].answer"),
        ({"readout": "names", "model": "qwen"}, "readout"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"chat_template": "x"}, "model": "qwen"}, "chat_template_kwargs"),
    ],
)
def test_bad_input_names_its_field_and_the_server_goes_on(server, change, field):
    error = server.refusal("/v1/decide", 400, **{**GOOD, **change})
    assert error["param"] == field
    assert field in error["message"]
    assert server.decide(model="qwen", **GOOD)["choice"] in ("a", "b")


@pytest.mark.parametrize(
    "body",
    [
        b'{"kind":',
        b"[]",
        b'{"state": 1e999}',
        b'{"state": [0.5, {"a": ["b", -1e999]}]}',
        b"\xff\x00\xfe",
        b'{"question": "\\ud800"}',
        b"[" * 9999,
    ],
)
@pytest.mark.parametrize("path", ["/v1/decide", "/v1/chat/completions"])
def test_broken_json_is_400(server, path, body):
    reply = server.post(path, content=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "body")


@pytest.mark.parametrize(
    ("path", "field", "limit", "cut"),
    [
        ("/v1/chat/completions", "messages", "max_tokens", {"truncate_prompt_tokens": 9}),
        ("/v1/responses", "input", "max_output_tokens", {"truncation": "auto"}),
        ("/v1/messages", "messages", "max_tokens", None),
    ],
)
def test_more_messages_than_tokens_are_refused_by_count_unless_cut(server, path, field, limit, cut):
    body = {"model": "qwen", field: [{"role": "user", "content": "a"}] * 4097, limit: 1}
    reply = server.post(path, json=body)
    assert reply.status_code == 400
    assert "maximum context length is 4096 tokens, and there are 4097 user" in reply.text
    assert cut is None or server.post(path, json=body | cut).status_code == 200


def test_a_state_that_is_too_long_can_be_cut(server):
    long = {**GOOD, "state": "word " * 5000}
    assert "truncate_state" in server.refusal("/v1/decide", 400, **long)["message"]
    cut, short = server.decide(**long, truncate_state=9), server.decide(**GOOD, state="word word")
    assert (cut["truncated"], "truncated" in short) == (True, False)
    assert cut["probabilities"] == pytest.approx(short["probabilities"], abs=1e-4)


@pytest.mark.parametrize("path", ["/v1/decide", "/v1/completions"])
def test_an_unknown_model_is_404(server, path):
    assert server.refusal(path, 404, model="absent", **GOOD)["param"] == "model"


@pytest.mark.parametrize("name", ["little", "jev-latest", None])
def test_aliases_and_unknown_fields_are_accepted(server, name):
    assert server.decide(model=name, client_version=3, **GOOD)["model"] == "smol"
