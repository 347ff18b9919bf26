import json

import numpy as np
import pytest

from tests.support.replies import says
from tests.support.scripts import STEPS
from tests.support.server import bicameral
from tests.support.steering import SteeredReference, random_components

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
IN_FORCE = {
    "direction": "reflect",
    "strength": -0.5,
    "type": "multiplicative",
    "layers": "0-1",
    "component": "mlp",
    "step_begin_only": False,
    "normalize": False,
}


@pytest.fixture(scope="module")
def reference(tiny_models):
    return SteeredReference(tiny_models.qwen, {"reflect": random_components(2, 64, seed=0)})


def test_both_spellings_steer_alike_and_are_echoed(server, reference):
    prompt = list(range(300, 310))
    asked = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 0}
    ours = server.ok(TEXT, model="qwen", steering=IN_FORCE, **asked)
    fields = {
        "intervention_layers": "0-1",
        "component_type": "mlp",
        "intervention_type": "multiplicative",
    }
    theirs = server.ok(TEXT, model="qwen_intv=-0.5", **fields, **asked)
    expected = reference.run(prompt, [], **IN_FORCE)[0].max().item()
    for reply in (ours, theirs):
        assert reply["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(
            [expected], abs=1e-3
        )
        assert reply["steering"] == IN_FORCE
    assert theirs["model"] == "qwen_intv=-0.5"
    chunks = server.stream_of(CHAT, model="qwen_intv=1", messages=says("a"), max_tokens=2)
    assert (chunks[0]["steering"]["strength"], chunks[-1]["model"]) == (1, "qwen_intv=1")
    assert "steering" not in server.ok(TEXT, model="smol_intv=0", **asked)


def test_a_decisions_thought_is_steered_and_read_under_the_same_steering(server, reference):
    asked = {"kind": "choice", "state": "a", "question": "Which?", "options": ["red", "blue"]}
    shown = {"thinking": "on", "debug": True, "return_reasoning": True, "think_budget": 1}
    reply = server.decide(model="qwen_intv=0.1", **asked, **shown)
    prompt = reference.ids(reference.thinking_prompt("a", "Which?", asked["options"]))
    logprobs = reference.run(prompt, reference.ids("<think></think>\n\nAnswer: ("), 0.1)[0][-1]
    expected = logprobs[reference.ids("A") + reference.ids("B")].log_softmax(0)
    assert np.log(reply["thinking"]["system2"]) == pytest.approx(expected.numpy(), abs=1e-3)
    assert reply["thinking"]["system1"] == pytest.approx(
        server.decide(model="qwen", **asked)["probabilities"], abs=1e-5
    )
    assert (reply["model"], reply["steering"]["strength"]) == ("qwen_intv=0.1", 0.1)
    assert server.refusal("/v1/decide", 400, model="qwen_intv=1", **asked)["param"] == "thinking"


def test_nowait_bans_keywords_in_the_thought_alone(server, reference):
    wait = str(reference.ids(" Wait")[0])
    asked = {"model": "qwen", "messages": says("step"), "temperature": 0, "max_tokens": 40}
    assert server.ok(CHAT, **asked)["choices"][0]["message"]["reasoning"] == STEPS
    reply = server.ok(CHAT, **asked, nowait=True, think_budget=12)
    assert not {"wait", "check"} & set(reply["choices"][0]["message"]["reasoning"].lower().split())
    assert reply["nowait"] is True
    pushed = {**asked, "logit_bias": {wait: 100}, "nowait": True, "max_tokens": 2}
    assert (
        server.ok(CHAT, **pushed, no_think=True)["choices"][0]["message"]["content"] == " Wait Wait"
    )
    thought = server.decide(
        model="qwen",
        kind="noul",
        question="a",
        system2_only=True,
        nowait=True,
        think_budget=20,
        return_reasoning=True,
    )
    assert "check" not in thought["thinking"]["reasoning"]


def test_nowait_holds_throughout_on_a_model_with_no_thinking_channel(server):
    (again,) = server.ok("/tokenize", prompt=" again")["tokens"]
    asked = {"prompt": "Once", "logit_bias": {again: 100}, "temperature": 0, "max_tokens": 3}
    assert "again" in server.ok(TEXT, **asked)["choices"][0]["text"].split()
    assert "again" not in server.ok(TEXT, **asked, nowait=True)["choices"][0]["text"].split()


@pytest.mark.parametrize("path", [CHAT, "/v1/decide"])
@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"model": "qwen_intv=abc"}, "model"),
        ({"model": "qwen_intv=nan"}, "model"),
        ({"model": "qwen_intv=1", "intervention_layers": "20-10"}, "steering.layers"),
        ({"steering": {"strength": 1, "layers": "0-999999999"}}, "steering.layers"),
        ({"steering": {"strength": 1, "type": "sideways"}}, "steering.type"),
        ({"steering": {"strength": 1, "type": "probe_last_token"}}, "steering.type"),
        ({"steering": {"strength": 1, "direction": "absent"}}, "steering.direction"),
        ({"steering": {"strength": 1, "component": "norm"}}, "steering.component"),
        ({"steering": {"strenght": 1}}, "steering.strenght"),
        ({"model": "qwen_intv=1", "steering": {"strength": 2}}, "model"),
        ({"model": "smol_intv=1"}, "steering.direction"),
    ],
)
def test_bad_steering_is_400(server, path, change, field):
    asked = (
        {"messages": says("a")}
        if path == CHAT
        else {"kind": "noul", "question": "a", "thinking": "on"}
    )
    assert server.refusal(path, 400, **{"model": "qwen", **asked, **change})["param"] == field


def test_the_directions_on_offer_are_shown(server):
    offer = server.get("/v1/steering?model=qwen").json()
    assert offer["directions"] == {
        "reflect": {"attention": [0, 1], "mlp": [0, 1], "has_class_means": True}
    }
    assert server.get("/v1/steering").json()["directions"] == {}


def test_sweep_prints_a_row_for_each_strength_and_draws_them(server, tmp_path):
    (tmp_path / "q.csv").write_text("question,answer\nthe step,done\nthe red,there\nthe end,7\n")
    options = f"--url {server.url} --model qwen --strengths 0,9 --max-tokens 30 --temperature 0"
    run = bicameral("directions", "sweep", "q.csv", "--json", *options.split(), cwd=tmp_path)
    plain, steered = json.loads(run.stdout)
    assert (plain["accuracy"], plain["keyword_share"]) == pytest.approx((2 / 3, 1 / 3))
    assert plain["thinking_tokens"] > 3
    assert (steered["strength"], steered["accuracy"]) == (9, 0)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
