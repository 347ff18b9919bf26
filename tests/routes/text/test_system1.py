"""Probabilities through HTTP equal those of `transformers`."""

from functools import partial

import numpy as np
import pytest

from tests.support.models import SMOLLM
from tests.support.pictures import data_url, png
from tests.support.reference import FIXED, Reference, by_strategy
from tests.support.tiny_models import TEMPERATURES

STATE, QUESTION = "The parcel came late, and it was a red box.", "Which item is it?"
SIZES = [2, 16, 17, 129, 256]
STRATEGIES = ["single", "permute", "tournament"]
WORDS = "red blue green box late card bank tea rain dog cat sun map key pen cup".split()


def options_of(count):
    return [f"{WORDS[i % 3 if count < 20 else i // 16]} {WORDS[i % 16]}" for i in range(count)]


def close_to(expected):
    return pytest.approx(list(expected), abs=1e-3, rel=0)


def assert_matches(reply, expected):
    """Among hundreds of options most are far below 1e-3, so their ratios are checked too."""
    assert reply["probabilities"] == close_to(expected)
    assert reply["probabilities"] == pytest.approx(list(expected), rel=0.02, abs=1e-4)
    assert sum(reply["probabilities"]) == pytest.approx(1)


@pytest.fixture(scope="module")
def smol():
    return Reference(SMOLLM)


@pytest.fixture(scope="module")
def adapted(tiny_models):
    adapter = tiny_models.adapter(tiny_models.qwen)
    return partial(Reference(tiny_models.qwen, adapter).trained, adapter / "decision_head.json")


@pytest.fixture(scope="module")
def merged(tiny_models):
    head = tiny_models.gemma / "decision_head.json"
    return partial(Reference(tiny_models.gemma).trained, head, prefix="<bos>")


def choose(server, options, **fields):
    return server.decide(kind="choice", state=STATE, question=QUESTION, options=options, **fields)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("readout", ["letters", "names"])
def test_stock_choice_with_a_chat_prompt(server, tiny_models, readout, count, strategy):
    options = options_of(count)
    reply = choose(server, options, model="random", readout=readout, strategy=strategy)
    stock = Reference(tiny_models.untrained("llama")).stock
    layout = "state_first" if len(QUESTION + "".join(options)) < 160 else "question_first"
    cue, shown = (
        ("Best option:", sorted(options)) if readout == "names" else ("Answer: Option", options)
    )
    ask = partial(stock, "chat", readout, layout, STATE, QUESTION, cue=cue)
    found = dict(zip(shown, by_strategy(ask, shown, QUESTION, strategy, "odds"), strict=True))
    assert_matches(reply, [found[option] for option in options])
    assert (reply["adaptation"], reply["calibrated"]) == (strategy, False)
    assert reply["protocol"] == "bicameral-stock-v2"


@pytest.mark.parametrize(
    ("count", "strategy"), [(2, "permute"), (16, "single"), (17, "tournament"), (129, "single")]
)
@pytest.mark.parametrize("readout", ["letters", "names"])
def test_stock_choice_on_a_real_model_with_a_plain_prompt(server, smol, readout, count, strategy):
    options = options_of(count)
    reply = choose(server, options, readout=readout, strategy=strategy)
    ask = partial(smol.stock, "plain", readout, "question_first", STATE, QUESTION)
    assert_matches(reply, by_strategy(ask, options, QUESTION, strategy, "odds"))


@pytest.mark.parametrize("readout", ["letters", "names"])
@pytest.mark.parametrize(("kind", "words"), [("noul", ["No", "Yes"]), ("score", FIXED["score"])])
def test_stock_fixed_kinds(server, smol, readout, kind, words):
    reply = server.decide(kind=kind, state=STATE, question="Late?", readout=readout)
    assert (reply["options"], reply["kind"], reply["effective_kind"]) == (FIXED[kind], kind, kind)
    layout = "state_first" if kind == "score" else "question_first"
    assert_matches(reply, smol.stock("plain", "names", layout, STATE, "Late?", words))


@pytest.mark.parametrize("layout", ["question_first", "state_first"])
@pytest.mark.parametrize("readout", ["letters", "names"])
def test_stock_examples_follow_their_options_through_a_strategy(server, smol, readout, layout):
    options = options_of(17)
    examples = [("A cup of tea.", options[16]), ("A blue sky.", options[1])]
    sent = [{"state": state, "answer": answer} for state, answer in examples]
    reply = choose(
        server, options, readout=readout, layout=layout, examples=sent, strategy="tournament"
    )
    ask = partial(smol.stock, "plain", readout, layout, STATE, QUESTION, examples=examples)
    assert_matches(reply, by_strategy(ask, options, QUESTION, "tournament", "odds"))


def test_label_mass_is_the_models_own_probability_of_the_labels(server, smol):
    reply = choose(server, ["red box", "blue cup"], readout="letters", debug_info=True)
    (read,) = reply["debug_info"]["reads"]
    labels = smol.ids(" A") + smol.ids(" B")
    expected = np.exp(smol.logprobs(read["input_ids"])[labels]).sum()
    assert reply["label_mass"] == pytest.approx(expected, rel=1e-3)
    assert expected < 0.99


def test_names_may_repeat_or_begin_one_another(server, smol):
    options = ["red", "red box", "red", "red box lid", "blue"]
    reply = choose(server, options)
    assert_matches(reply, smol.stock("plain", "names", "question_first", STATE, QUESTION, options))
    assert reply["probabilities"][0] == reply["probabilities"][2]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("count", SIZES)
def test_adapter_choice(server, adapted, count, strategy):
    options = options_of(count)
    reply = choose(server, options, model="qwen", strategy=strategy)
    ask = partial(adapted, TEMPERATURES["choice"], "choice", STATE, QUESTION)
    used = strategy if count > 16 else "single"
    assert_matches(reply, by_strategy(ask, options, QUESTION, used, "jev"))
    passes = {"single": 1, "permute": 4, "tournament": -(-count // 16) + 1}[used]
    assert reply["num_model_requests"] == passes
    assert reply["adaptation"] == (strategy if count > 16 else "native")
    assert (reply["protocol"], reply["calibrated"]) == ("jev27-bare-v1", used == "single")
    assert "label_mass" not in reply


@pytest.mark.parametrize("count", SIZES)
def test_a_wide_merged_head_is_always_one_pass(server, merged, count):
    options = options_of(count)
    reply = choose(server, options, model="gemma", strategy="permute")
    assert_matches(reply, merged(TEMPERATURES["choice"], "choice", STATE, QUESTION, options))
    assert (reply["adaptation"], reply["num_model_requests"]) == ("native", 1)


@pytest.mark.parametrize("kind", ["noul", "score"])
@pytest.mark.parametrize("model", ["qwen", "gemma"])
def test_trained_fixed_kinds_with_a_json_state(server, adapted, merged, model, kind):
    reply = server.decide(model=model, kind=kind, state={"né": [1, None]}, question=QUESTION)
    reference = adapted if model == "qwen" else merged
    expected = reference(TEMPERATURES[kind], kind, '{"né": [1, null]}', QUESTION, FIXED[kind])
    assert_matches(reply, expected)
    assert reply["choice"] == FIXED[kind][expected.argmax()] == FIXED[kind][reply["choice_index"]]


def test_a_repeated_question_is_served_from_the_cache(server):
    asked = {"kind": "choice", "question": QUESTION, "options": WORDS}
    server.decide(state="First.", **asked)
    usage = server.decide(state="Second.", **asked)["usage"]
    assert usage["prompt_tokens"] - 40 < usage["cached_tokens"] < usage["prompt_tokens"]


@pytest.mark.parametrize("colour", ["red", "green", "blue"])
def test_a_picture_decides_its_colour(server, colour):
    reply = server.decide(
        model="vision",
        kind="choice",
        state=[{"image": data_url(png(colour))}],
        question="What colour is the picture?",
        options=["red", "green", "blue"],
    )
    assert reply["choice"] == colour


def test_info_describes_each_model(server):
    stock = server.get("/v1/decide/info").json()
    assert (stock["model"], stock["max_options"], stock["system2_available"]) == ("smol", 256, True)
    assert stock["reasoning_controls"]["reasoning_effort"] is None
    qwen = server.get("/v1/decide/info?model=qwen").json()
    assert (qwen["native_choice_options"], qwen["temperatures"]) == (16, TEMPERATURES)
    assert qwen["reasoning_controls"]["reasoning_effort"] == ["xhigh", "medium", "low"]
    assert server.get("/v1/decide/info?model=gemma").json()["defaults"] == {
        "strategy": "tournament",
        "shortlist": 0,
        "thinking": "off",
        "threshold": 0.8,
        "mix": 0.5,
        "think_budget": None,
        "early_exit": None,
        "system2_model": None,
    }
