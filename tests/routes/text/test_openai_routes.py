import json
import re

import openai
import pytest

from tests.support.pictures import data_url, png
from tests.support.reference import Reference
from tests.support.replies import says
from tests.support.scripts import ANSWER, THOUGHT
from tests.support.tokenizer import build_tokenizer

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Say hello."}]


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def test_chat_streams_what_it_answers(client):
    asked = {"model": "smol", "messages": HELLO, "temperature": 0, "max_tokens": 8}
    whole = client.chat.completions.create(**asked).choices[0].message.content
    chunks = client.chat.completions.create(**asked, stream=True)
    assert "hello" in whole.lower()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole


def test_completions_stream_what_they_answer(client):
    asked = {"model": "little", "prompt": "The capital of France is", "temperature": 0}
    whole = client.completions.create(**asked, max_tokens=4).choices[0].text
    chunks = client.completions.create(**asked, max_tokens=4, stream=True)
    assert "Paris" in whole
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole


def test_the_model_list_has_models_aliases_and_adapters(client, server):
    models = {model.id: model for model in client.models.list()}
    served = ["smol", "little", "qwen", "jev-decision", "gemma", "random", "vision"]
    assert list(models)[:7] == served
    assert {"task/team", "task/mood"} <= models.keys()
    assert client.models.retrieve("jev-latest").id == client.models.retrieve("smol").id == "smol"
    assert (models["smol"].max_model_len, models["jev-decision"].parent) == (4096, "qwen")
    assert server.get("/health").status_code == 200


def test_the_client_calls_a_tool(client):
    tool = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
    reply = client.chat.completions.create(
        model="qwen", messages=says("weather"), tools=[tool], temperature=0
    )
    call = reply.choices[0].message.tool_calls[0].function
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})


def test_an_image_in_chat_even_after_a_refused_request_prepared_it(client, server):
    too_many = [{"image": data_url(png("red"))}] * 20
    server.refusal("/v1/decide", 400, model="vision", kind="noul", question="?", state=too_many)
    content = [
        {"type": "image_url", "image_url": {"url": data_url(png("red"))}},
        {"type": "text", "text": "What colour is the picture? Answer in one word."},
    ]
    messages = [{"role": "user", "content": content}]
    reply = client.chat.completions.create(
        model="vision", messages=messages, temperature=0, max_tokens=8
    )
    assert "red" in reply.choices[0].message.content.lower()


def test_a_lora_by_name(server, tiny_models):
    prompt = list(range(300, 310))
    asked = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 0}
    reply = server.ok(TEXT, model="jev-decision", **asked)
    expected = (
        Reference(tiny_models.qwen, tiny_models.adapter(tiny_models.qwen)).logprobs(prompt).max()
    )
    assert reply["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx([expected], abs=1e-3)
    assert reply["model"] == "jev-decision"


def test_beam_search_splits_each_beam(server):
    reply = server.ok(
        CHAT, model="qwen", messages=says("story"), use_beam_search=True, n=2, max_tokens=30
    )
    found = {(c["message"]["reasoning_content"], c["message"]["content"]) for c in reply["choices"]}
    assert found == {("\nso\n", "the first"), (THOUGHT, "the second")}


def test_several_prompts_with_several_choices(server):
    asked = {"model": "random", "prompt": ["a", "the b"], "n": 2, "seed": 3, "max_tokens": 6}
    choices = server.both_ways(TEXT, **asked)
    assert choices[2:] == server.both_ways(TEXT, **{**asked, "prompt": "the b"})


def test_responses(client):
    asked = {"model": "qwen", "input": "the hello", "temperature": 0}
    reply = client.responses.create(**asked)
    assert (reply.output[0].content[0].text, reply.output_text) == (THOUGHT, ANSWER)
    assert reply.usage.output_tokens_details.reasoning_tokens == len(
        build_tokenizer("qwen").encode(THOUGHT).ids
    )
    deltas = {"response.reasoning_text.delta": "", "response.output_text.delta": ""}
    for event in client.responses.create(**asked, stream=True):
        if event.type in deltas:
            deltas[event.type] += event.delta
    assert list(deltas.values()) == [THOUGHT, ANSWER]


def test_messages(server):
    asked = {"model": "qwen", "messages": says("question"), "max_tokens": 99, "temperature": 0}
    asked["stop_sequences"] = ["Question:"]
    thought, answer = server.ok("/v1/messages", **asked)["content"]
    assert (thought["thinking"], answer["text"]) == ("\nQuestion: is it red\n", "it is blue ")
    lines = server.post("/v1/messages", json={**asked, "stream": True}).text.splitlines()
    deltas = [json.loads(line[6:]).get("delta", {}) for line in lines if line.startswith("data: {")]
    assert "".join(delta.get("thinking", "") for delta in deltas) == thought["thinking"]
    assert "".join(delta.get("text", "") for delta in deltas) == answer["text"]


def test_tokenizing(server):
    ours = server.ok(
        "/v1/tokenize", model="qwen", prompt="the answer<think>", steering={"strength": 1}
    )
    assert ours["token_strings"] == ["the", " answer", "<think>"]
    assert (
        server.ok("/tokenize", model="qwen", prompt="the answer<think>")["tokens"] == ours["tokens"]
    )
    assert (
        server.ok("/detokenize", model="qwen", tokens=ours["tokens"])["prompt"]
        == "the answer<think>"
    )


def test_status_routes(server):
    assert server.get("/").json() | {"message": ""} == {
        "status": "ok",
        "message": "",
        "initialized": True,
        "model": "smol",
    }
    assert server.get("/version").json()["version"].startswith("0.32")
    assert [server.get(path).status_code for path in ("/ping", "/docs")] == [200, 200]


def test_the_openapi_document_is_whole_and_lists_only_what_is_served(server):
    reply = server.get("/openapi.json")
    document = reply.json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text)) <= schemas.keys()
    assert {"messages", "think_budget"} <= schemas["ChatCompletionRequest"]["properties"].keys()
    assert "/v1/decide" in document["paths"]
    assert "/load" not in document["paths"]


@pytest.mark.parametrize(
    "path", ["/load", "/invocations", "/v1/load_lora_adapter", "/inference/v1/generate"]
)
def test_the_rest_of_vllms_app_is_unreachable(server, path):
    assert (server.get(path).status_code, server.post(path, json={}).status_code) == (404, 404)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": says("word " * 3000)}, "4096"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"structured_outputs": {"regex": "("}}, "regex"),
        ({"chat_template": "{{ 1 }}"}, "template"),
        ({"best_of": 3}, "best_of"),
        ({"think_budget": -1}, "think_budget"),
        ({"think_budget": 1, "model": "smol"}, "think_budget"),
        ({"no_think": "yes"}, "no_think"),
        ({"no_think": True, "chat_template_kwargs": {"enable_thinking": True}}, "no_think"),
        ({"vllm_xargs": {"bicameral": 1}}, "vllm_xargs"),
        ({"kv_transfer_params": {"prompt_token_ids": [1]}}, "kv_transfer_params"),
        ({"use_beam_search": True, "stop": "a"}, "stop"),
        ({"use_beam_search": True, "tool_choice": "required"}, "tool_choice"),
        ({"max_output_tokens": 5}, "max_output_tokens"),
        ({"task": "team"}, 'model: "task/name"'),
        ({"guided_decoding_backend": "outlines"}, "structured_outputs_config.backend"),
        ({"guided_regex": "a"}, "structured_outputs.regex"),
    ],
)
def test_a_bad_request_gets_its_status_even_as_a_stream(server, change, cause, stream):
    asked = {"model": "qwen", "messages": says("hello"), "stream": stream, **change}
    assert cause in server.refusal(CHAT, 400, **asked)["message"].lower()


def test_a_refusal_of_vllms_names_our_config_keys(server):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    message = server.refusal(CHAT, 400, model="random", messages=HELLO, tools=tools)["message"]
    assert ("engine.enable_auto_tool_choice" in message, "--" in message) == (True, False)


def test_a_bad_stream_on_responses_gets_its_status(server):
    asked = {"model": "qwen", "input": "a", "stream": True}
    assert (
        "99999" in server.refusal("/v1/responses", 400, **asked, logit_bias={"99999": 1})["message"]
    )
    assert server.refusal("/v1/responses", 400, **asked, store=True)["param"] == "store"


def test_chat_fetches_no_image_from_a_host_that_is_not_listed(server):
    content = [{"type": "image_url", "image_url": {"url": f"{server.url}/health"}}]
    error = server.refusal(
        CHAT, 400, model="vision", messages=[{"role": "user", "content": content}]
    )
    assert "allowed domains" in error["message"]


@pytest.mark.parametrize(("rank", "status"), [("0", 200), ("1", 400), ("x", 400)])
def test_a_data_parallel_rank_is_honoured_or_refused(server, rank, status):
    body = {"model": "qwen", "prompt": "a", "max_tokens": 1}
    assert (
        server.post(TEXT, json=body, headers={"X-data-parallel-rank": rank}).status_code == status
    )


def test_a_route_that_the_model_cannot_serve_says_so(server):
    error = server.refusal("/v1/embeddings", 400, model="qwen", input="a")
    assert "qwen does not support /v1/embeddings" in error["message"]
