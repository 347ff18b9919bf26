"""TypeSafe's and OpenAI's decision clients, unchanged."""

import base64
import random
import uuid

import httpx2
import openai
import pytest
import typesafe_sdk as typesafe

from tests.support.jevcompat_run import unmet_requirements
from tests.support.pictures import data_url, png
from tests.support.scripts import THOUGHT

STATE = "The parcel came late, and it was a red box."
LEVELS = ["calm", "cross", "furious"]
COLOUR = "What colour is the picture?"
COLOURS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def sdk(server):
    return typesafe.TypeSafeClient(base_url=server.url, api_key="unused", timeout=120)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def same(expected):
    return pytest.approx(expected, abs=1e-4)


def test_jevcompat_passes_without_a_key(server, tmp_path):
    unmet = unmet_requirements(server.url, tmp_path, "--model", "random")
    assert unmet.keys() == {"auth.bearer", "auth.missing", "auth.invalid"}


@pytest.mark.parametrize("model", ["smol", "qwen"])
def test_all_three_dialects_give_the_same_probabilities(server, sdk, client, model):
    def decide(kind, question, options=None):
        return server.decide(
            model=model, kind=kind, state=STATE, question=question, options=options
        )["probabilities"]

    noul, digits = decide("noul", "Late?"), decide("score", "How good?")
    choice, levels = (
        decide("choice", "Which?", ["box: a container", "cup"]),
        decide("choice", "Mood?", LEVELS),
    )

    questions = {
        "a": typesafe.Noul(instructions="Late?"),
        "b": typesafe.Choice(instructions="Which?", criteria={"box": "a container", "cup": None}),
        "c": typesafe.Score(instructions="Mood?", criteria=LEVELS),
        "d": typesafe.Score(instructions="How good?", criteria=list("012345")),
    }
    theirs = sdk.system_one(STATE, questions, model=model)
    assert theirs.nouls["a"].noul == same(noul[1])
    assert list(theirs.choices["b"].probabilities.values()) == same(choice)
    assert theirs.choices["b"].confidence == same(2 * max(choice) - 1)
    assert theirs.scores["c"].score == same(levels[1] + 2 * levels[2])
    assert list(theirs.scores["d"].probabilities.values()) == same(digits)

    choices = [{"value": "box", "description": "a container"}, {"value": "cup"}]
    reply = client.decisions.create(
        model=model,
        input=STATE,
        questions=[
            {"type": "predicate", "instructions": "Late?", "name": "late"},
            {"type": "choice", "instructions": "Which?", "choices": choices},
            {"type": "score", "instructions": "Mood?", "levels": [{"label": x} for x in LEVELS]},
        ],
    )
    first, second, third = reply.answers
    assert (first.name, first.probability) == ("late", same(noul[1]))
    assert [one.probability for one in second.probabilities] == same(choice)
    assert [(one.value, one.label) for one in third.probabilities] == list(enumerate(LEVELS))
    assert (third.score, third.confidence) == same(
        (theirs.scores["c"].score, theirs.scores["c"].confidence)
    )
    assert reply.usage.total_tokens == reply.usage.input_tokens + 3
    assert reply._request_id


def test_an_answer_is_the_same_alone_as_among_fifty_others_that_share_the_prefill(client):
    state = f"{uuid.uuid4()} " + "the first step and the final answer " * 60
    questions = [
        {"type": "predicate", "instructions": f"Is it {i}?", "name": str(i)} for i in range(51)
    ]

    def ask(some, key):
        reply = client.decisions.create(
            model="random", input=state, questions=some, prompt_cache_key=key
        )
        return {answer.name: answer.probability for answer in reply.answers}, reply.usage

    together, usage = ask(questions, "one")
    assert usage.input_tokens_details.cached_tokens > 0.75 * usage.input_tokens
    assert len(set(together.values())) == 51
    assert ask(random.Random(0).sample(questions, 51), "two")[0] == same(together)
    alone, usage = ask(questions[7:8], "three")
    assert (alone["7"], usage.input_tokens_details.cached_tokens) == (same(together["7"]), 0)


@pytest.mark.parametrize("path", ["/v1/systemone", "/api/v1/systemone", "/api/alpha/decisions"])
def test_each_typesafe_path_answers_and_refuses_in_that_dialect(server, path):
    expected = server.decide(model="random", kind="noul", state=STATE, question="Late?")
    questions = {"q": {"type": "noul", "instructions": "Late?"}}
    reply = server.ok(path, model="random", state=STATE, questions=questions)
    assert reply["answers"] == {"q": {"type": "noul", "noul": same(expected["probabilities"][1])}}
    refusal = server.post(path, json={"questions": questions})
    assert (refusal.status_code, refusal.json()["detail"][0]["loc"]) == (422, ["body", "state"])


def test_the_sdk_compresses_and_reads_ids_and_models(server):
    sent = []
    http = httpx2.Client(event_hooks={"request": [sent.append]}, timeout=120)
    sdk = typesafe.TypeSafeClient(base_url=server.url, api_key="unused", http_client=http)
    reply = sdk.system_one(
        {"log": ["red"] * 300}, {"q": typesafe.Noul(instructions="Red?")}, model="random"
    )
    assert sent[0].headers["content-encoding"] == "zstd"
    assert reply.request_id
    assert {"smol", "little", "jev-latest"} <= {model.name for model in sdk.models.list().models}


@pytest.mark.parametrize("colour", ["red", "blue"])
def test_an_image_in_each_dialects_own_way(server, sdk, client, colour):
    picture, criteria = typesafe.Image(png(colour)), dict.fromkeys(COLOURS)
    question = {"q": typesafe.Choice(instructions=COLOUR, criteria=criteria)}
    assert (
        sdk.system_one({"photo": picture}, question, model="vision").choices["q"].choice == colour
    )
    lost = {"q": typesafe.Choice(instructions=f"What colour is {picture}?", criteria=criteria)}
    with pytest.raises(typesafe.TypeSafeUnprocessableEntityError, match="was not sent"):
        sdk.system_one("a", lost, model="vision")
    inside = {"q": typesafe.Choice(instructions="What colour is PIC?", criteria=criteria)}
    reply = sdk.system_one("a", inside, model="vision", assets={"PIC": picture})
    found = reply.choices["q"].probabilities
    state = ["a\n[image 1] ", {"image": data_url(png(colour))}]
    asked = {"kind": "choice", "question": "What colour is [image 1]?", "options": COLOURS}
    assert list(found.values()) == same(
        server.decide(model="vision", state=state, **asked)["probabilities"]
    )

    raw = {
        "model": "vision",
        "questions": {"q": {"type": "choice", "instructions": COLOUR, "criteria": criteria}},
    }
    asset = {"data_base64": base64.b64encode(png(colour)).decode(), "format": "png"}
    for fields in (
        {"state": "PIC", "assets": {"PIC": asset}},
        {"state": "", "images": [data_url(png(colour))]},
    ):
        assert (
            server.ok("/api/alpha/decisions", **raw, **fields)["answers"]["q"]["choice"] == colour
        )

    content = [{"type": "input_image", "image_url": data_url(png(colour))}]
    reply = client.decisions.create(
        model="vision",
        input=[{"role": "user", "content": content}],
        questions=[
            {"type": "choice", "instructions": COLOUR, "choices": [{"value": c} for c in COLOURS]}
        ],
    )
    assert reply.answers[0].choice == colour


def test_a_conversation_is_a_transcript_and_typed_choices_stay_apart(server, client):
    items = [
        {
            "role": "user",
            "content": [
                {"type": "input_json", "data": {"a": 1}},
                {"type": "input_text", "text": "b"},
            ],
        },
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "rain"},
    ]
    question = {
        "type": "choice",
        "instructions": "Wet?",
        "choices": [{"value": "true"}, {"value": True}],
    }
    answer = client.decisions.create(model="smol", input=items, questions=[question]).answers[0]
    transcript = (
        'user: {"a": 1}\nb\n\nassistant called weather (c1): {}\n\nweather returned (c1): rain'
    )
    expected = server.decide(
        kind="choice", state=transcript, question="Wet?", options=['"true"', "true"]
    )
    assert [one.value for one in answer.probabilities] == ["true", True]
    assert [one.probability for one in answer.probabilities] == same(expected["probabilities"])


def test_adaptive_thinking_and_examples_work_in_both(server, sdk):
    controls = {"model": "qwen", "thinking": "auto", "threshold": 1.0, "return_reasoning": True}
    expected = server.decide(kind="noul", state=STATE, question="Late?", **controls)[
        "probabilities"
    ][1]
    noul = {"type": "noul", "instructions": "Late?"}
    theirs = server.ok("/v1/systemone", state=STATE, questions={"q": noul}, **controls)
    assert (theirs["answers"]["q"]["noul"], theirs["x_thinking"]["q"]["reasoning"]) == (
        same(expected),
        THOUGHT.strip(),
    )
    reply = server.ok(
        "/v1/decisions", input=STATE, questions=[{**noul, "type": "predicate"}], **controls
    )
    assert reply["answers"][0]["probability"] == same(expected)
    assert (
        reply["usage"]["output_tokens_details"]["reasoning_tokens"]
        == reply["x_thinking"][0]["think_tokens"]
        > 0
    )

    asked = {"kind": "noul", "state": STATE, "question": "Late?"}
    shown = server.decide(**asked, examples=[{"state": "On time.", "answer": False}])[
        "probabilities"
    ][1]
    examples = [{"state": "On time.", "answer": {"q": False}}]
    both = server.ok(
        "/v1/systemone", state=STATE, questions={"q": noul, "r": noul}, examples=examples
    )["answers"]
    assert (both["q"]["noul"], both["r"]["noul"]) == same(
        (shown, server.decide(**asked)["probabilities"][1])
    )


def test_the_clients_raise_their_typed_errors(sdk, client):
    noul = {"q": typesafe.Noul(instructions="a")}
    with pytest.raises(typesafe.TypeSafeNotFoundError):
        sdk.system_one("a", noul, model="absent")
    with pytest.raises(typesafe.TypeSafeUnprocessableEntityError, match=r"state: .* context"):
        sdk.system_one("word " * 5000, noul)
    with pytest.raises(
        typesafe.TypeSafeUnprocessableEntityError, match=r"questions\.q\.type: .* box"
    ):
        sdk.system_one("a", {"q": {"type": "box", "instructions": "a"}})
    predicate = [{"type": "predicate", "instructions": "a"}]
    with pytest.raises(openai.NotFoundError):
        client.decisions.create(model="absent", input="a", questions=predicate)
    for field, change in {
        "questions": {"questions": predicate * 401},
        "input": {"input": "word " * 5000},
    }.items():
        with pytest.raises(openai.BadRequestError) as caught:
            client.decisions.create(
                **{"model": "smol", "input": "a", "questions": predicate, **change}
            )
        assert caught.value.param == field


def test_an_examples_state_is_shown_as_its_dialect_shows_a_state(server):
    asked = {"kind": "noul", "state": "c", "question": "Late?"}
    expected = server.decide(**asked, examples=[{"state": '["a", "b"]', "answer": True}])[
        "probabilities"
    ][1]
    noul = {"type": "noul", "instructions": "Late?"}
    examples = [{"state": ["a", "b"], "answer": True}]
    theirs = server.ok("/v1/systemone", state="c", questions={"q": noul}, examples=examples)
    examples = [{"state": [{"role": "user", "content": '["a", "b"]'}], "answer": True}]
    reply = server.ok(
        "/v1/decisions", input="c", questions=[{**noul, "type": "predicate"}], examples=examples
    )
    assert [theirs["answers"]["q"]["noul"], reply["answers"][0]["probability"]] == same(
        [expected] * 2
    )
    named = {"state": "c", "questions": {"q": noul}, "task": "absent"}
    assert server.post("/v1/systemone", json=named).status_code == 404
