import numpy as np
import pytest

from tests.support.local_graph import scripted
from tests.support.models import SMOLLM
from tests.support.pictures import data_url, png
from tests.support.reference import Reference
from tests.support.scripts import THOUGHT

ASKED = {"kind": "choice", "state": "the sky", "question": "Which?", "options": ["red", "blue"]}
SHOWN = {"debug": True, "return_reasoning": True}


def assert_same_odds(found, expected):
    """The tiny models are nearly certain, so a difference shows only in the logarithm."""
    assert np.log(found) == pytest.approx(np.log(expected), abs=1e-3)


@pytest.fixture(scope="module")
def qwen(tiny_models):
    return Reference(tiny_models.qwen)


@pytest.fixture(scope="module")
def prompt(qwen):
    return qwen.thinking_prompt("the sky", "Which?", ASKED["options"])


def test_a_thought_that_the_model_closes_is_mixed_with_system1(server, qwen, prompt):
    reply = server.decide(model="qwen", thinking="on", **ASKED, **SHOWN)
    thinking = reply["thinking"]
    assert (thinking["reasoning"], thinking["finished_within_budget"]) == (THOUGHT.strip(), True)
    assert thinking["think_tokens"] == len(qwen.ids(f"<think>{THOUGHT}</think>"))
    assert 0 < thinking["think_seconds"] < reply["elapsed_seconds"]
    expected = qwen.after_thought(prompt, f"<think>{THOUGHT}</think>\n\n", 2)
    assert_same_odds(thinking["system2"], expected)
    assert thinking["system1"] == pytest.approx(
        server.decide(model="qwen", **ASKED)["probabilities"], abs=1e-5
    )
    mixed = 0.75 * np.array(thinking["system1"]) + 0.25 * expected
    assert reply["probabilities"] == pytest.approx(mixed, abs=1e-3)
    assert (reply["num_model_requests"], reply["calibrated"]) == (3, False)


def test_a_thought_that_the_budget_cuts_is_closed_and_read(server, qwen, prompt):
    thinking = server.decide(model="qwen", thinking="on", think_budget=5, **ASKED, **SHOWN)[
        "thinking"
    ]
    assert (thinking["think_tokens"], thinking["budget"]) == (5, 5)
    assert thinking["finished_within_budget"] is False
    cut = qwen.tokenizer.decode(qwen.ids(f"<think>{THOUGHT}")[:5])
    assert_same_odds(thinking["system2"], qwen.after_thought(prompt, f"{cut}</think>\n\n", 2))


@pytest.mark.parametrize(("margin", "used"), [(-1e-3, False), (1e-3, True)])
def test_auto_thinks_only_below_the_threshold(server, margin, used):
    plain = server.decide(model="qwen", **ASKED)
    assert "thinking" not in plain
    threshold = max(plain["probabilities"]) + margin
    reply = server.decide(model="qwen", thinking="auto", threshold=threshold, debug=True, **ASKED)
    thinking = reply["thinking"]
    assert (thinking["used"], "system2" in thinking, "reasoning" in thinking) == (used, used, False)
    assert thinking["system1"] == pytest.approx(plain["probabilities"], abs=1e-5)


def test_system2_only_on_gemma_returns_false_then_true(server, tiny_models):
    reply = server.decide(model="gemma", kind="noul", question="Red?", system2_only=True, **SHOWN)
    gemma = Reference(tiny_models.gemma)
    prompt = gemma.thinking_prompt("", "Red?", ["Yes (true)", "No (false)"])
    expected = gemma.after_thought(prompt, f"{THOUGHT[1:]}<channel|>", 2)
    assert_same_odds(reply["probabilities"], expected[::-1])
    assert (reply["system"], reply["num_model_requests"]) == (2, 2)
    assert reply["thinking"]["reasoning"] == THOUGHT.strip()


def test_an_early_exit_is_the_thought_cut_at_a_step_and_frees_the_engine(server):
    steps = "".join(f"Step {n}: the sky is blue.\n\n" for n in range(1, 9))
    asked = {**ASKED, **SHOWN, "thinking": "on", "think_budget": 2000}
    rule = {"reads": 2, "confidence": 0, "step_tokens": 12}
    with scripted(server, "smol", steps):
        early = server.decide(**asked, early_exit=rule)["thinking"]
        cut = server.decide(**asked | {"think_budget": early["think_tokens"]})["thinking"]
    assert (early["ended_early"], cut["ended_early"]) == (True, False)
    assert early["reasoning"] == cut["reasoning"] == steps[: steps.index("\n\nStep 5")]
    assert early["system2"] == pytest.approx(cut["system2"], abs=1e-4)
    assert not server.engines["smol"].reader._llm.output_processor.has_unfinished_requests()


def test_reads_that_never_agree_leave_a_sampled_thought_as_it_was(server):
    asked = {**ASKED, **SHOWN, "thinking": "on", "think_budget": 24}
    with scripted(server, "smol", "So.\n\nWell.\n\n"):
        plain = server.decide(**asked)
        watched = server.decide(**asked, early_exit={"confidence": 1, "step_tokens": 1})
    assert watched["num_model_requests"] >= plain["num_model_requests"] + 2
    assert watched["thinking"]["ended_early"] is False
    assert watched["thinking"]["reasoning"] == plain["thinking"]["reasoning"]
    assert watched["probabilities"] == pytest.approx(plain["probabilities"], abs=1e-4)


def test_another_model_thinks_about_what_this_one_is_unsure_of(server):
    reply = server.decide(thinking="auto", threshold=1, system2_model="qwen", **ASKED, **SHOWN)
    first, second = server.decide(**ASKED), server.decide(model="qwen", system2_only=True, **ASKED)
    assert (reply["model"], reply["thinking"]["model"]) == ("smol", "qwen")
    mixed = np.mean([first["probabilities"], second["probabilities"]], axis=0)
    assert reply["probabilities"] == pytest.approx(mixed, abs=1e-4)
    totals = {name: one["total_tokens"] for name, one in reply["usage"]["by_model"].items()}
    assert totals == {one["model"]: one["usage"]["total_tokens"] for one in (first, second)}


def test_effort_reaches_the_template(server, qwen):
    asked = {"model": "qwen", "kind": "score", "question": "Good?", "system2_only": True}
    plain, low = (
        server.decide(think_budget=0, **asked, **more) for more in ({}, {"reasoning_effort": "low"})
    )
    added = len(qwen.ids("<|im_start|>system\nEffort: low<|im_end|>\n"))
    assert low["usage"]["prompt_tokens"] == plain["usage"]["prompt_tokens"] + added
    assert low["thinking"]["chat_template_kwargs"] == {"reasoning_effort": "low"}


def test_a_plain_chat_model_reasons_in_text_and_is_read_after_it(server):
    asked = {**ASKED, **SHOWN, "thinking": "on", "think_budget": 6}
    thinking = server.decide(**asked)["thinking"]
    assert thinking["reasoning"] == server.decide(**asked)["thinking"]["reasoning"] != ""
    smol = Reference(SMOLLM)
    prompt = smol.thinking_prompt("the sky", "Which?", ASKED["options"])
    expected = smol.after_thought(prompt, thinking["reasoning"] + "\n\n", 2)
    assert thinking["system2"] == pytest.approx(expected, abs=1e-3)


def test_a_thought_sees_the_picture(server):
    def probabilities(colour):
        state = [{"image": data_url(png(colour))}]
        asked = {**ASKED, "state": state, "question": "What colour is the picture?"}
        return server.decide(model="vision", system2_only=True, think_budget=8, **asked)[
            "probabilities"
        ]

    assert probabilities("red")[0] > probabilities("blue")[0]
