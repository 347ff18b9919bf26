"""Each family on real vLLM: against `transformers`, steered, and with its own reply format."""

import json
from dataclasses import dataclass
from datetime import datetime

import pytest

from tests.models.families import CASES, FINAL, Case, build
from tests.support.local_graph import LocalServer, local_server, scripted
from tests.support.models import TINY_ENGINE
from tests.support.reference import INSTRUCTION, softmax
from tests.support.replies import added_up, essence, says
from tests.support.steering import SteeredReference, random_components, write_reflctrl

CHAT = "/v1/chat/completions"
QUESTION = {"kind": "choice", "question": "Which?", "options": ["red", "blue"], "state": "the sky"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "", "parameters": CITY}}
]
THINKING = {"messages": says("sky"), "chat_template_kwargs": {"enable_thinking": True}}
NEW_YEAR = {"strftime_now": datetime(2026, 1, 1).strftime}
THOUGHT, DEFAULT_LIMIT = "let me check", 90


@dataclass
class Rig:
    case: Case
    server: LocalServer
    reference: SteeredReference

    def reply_with(self, text, **fields):
        """What the client gets when the model writes `text`: whole, and in three chunkings."""
        asked = {**THINKING, "temperature": 0, **fields}
        with scripted(self.server, "m", text + self.reference.tokenizer.eos_token):
            whole = self.server.ok(CHAT, **asked)["choices"][0]
            streams = [self.server.stream_of(CHAT, **asked, stream_interval=n) for n in (1, 3, 99)]
        found = [essence(whole), *(added_up(chunks)[0] for chunks in streams)]
        for one in found:
            one["calls"] = [(name, json.loads(arguments)) for name, arguments in one["calls"]]
        assert found[1:] == found[:1] * 3
        return found[0] | {"length": whole["message"]["thinking_length"]}

    def thinking(self, answer):
        opening, closing = self.case.thought
        header = FINAL if self.case.header == FINAL and answer != self.case.call else ""
        return f"{opening}{THOUGHT}{closing}{header}{answer}"


@pytest.fixture(scope="module", params=CASES)
def rig(request, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp(request.param)
    source, components = build(request.param, folder), random_components(2, 64, seed=0)
    (folder / "heads.csv").write_text("layer_idx,head_idx\n1,2\n")
    tools = {"enable_auto_tool_choice": True, "tool_call_parser": case.parser}
    model = {
        "name": "m",
        "source": str(source),
        "engine": {**TINY_ENGINE, "max_model_len": 2048, **tools, **case.engine},
        "sampling": {"max_tokens": DEFAULT_LIMIT},
        "decide": {"prompt_version": 1},
        "steering": {
            "directions": {
                "reflect": write_reflctrl(tmp_path_factory.mktemp("d") / "r.pt", components)
            },
            "heads": folder / "heads.csv",
            "head_mode": "modify",
        },
    }
    reference = SteeredReference(
        source, {"reflect": components}, heads=[(1, 2)], head_mode="modify"
    )
    with local_server({"models": [model]}) as server:
        yield Rig(case, server, reference)


def test_a_decision_matches_transformers(rig):
    reference = rig.reference
    assert rig.server.get("/v1/decide/info").json()["family"] == rig.case.family
    text = "Question: Which?\nOptions:\nA) red\nB) blue\n\nText: the sky\n"
    prompt = reference.chat(text, enable_thinking=False, **NEW_YEAR) + rig.case.header + "Answer:"
    expected = softmax(reference.logprobs(reference.ids(prompt))[reference.ids(" A B")])
    reply = rig.server.decide(**QUESTION, debug_info=True)
    assert reply["debug_info"]["reads"][0]["input_ids"] == reference.ids(prompt)
    assert reply["probabilities"] == pytest.approx(expected, abs=rig.case.tolerance)


def test_a_decision_that_thinks_matches_transformers(rig):
    reference = rig.reference
    text = f"the sky\n\nQuestion: Which?\n\nOptions:\n(A) red\n(B) blue\n\n{INSTRUCTION}"
    written = rig.thinking("") if rig.case.thought else f"{THOUGHT}\n"
    with scripted(rig.server, "m", f"{written}Answer: (A)"):
        reply = rig.server.decide(**QUESTION, system2_only=True, return_reasoning=True)
    expected = reference.after_thought(
        reference.chat(text, enable_thinking=True, **NEW_YEAR), written, 2
    )
    assert (reply["thinking"]["reasoning"], reply["thinking"]["finished_within_budget"]) == (
        THOUGHT,
        True,
    )
    assert reply["probabilities"] == pytest.approx(expected, abs=rig.case.tolerance)


@pytest.mark.parametrize(
    "steering",
    [
        {"strength": -0.8},
        {"strength": 1.0, "component": "attention", "layers": "0-1"},
        {"strength": -3.0, "type": "multiplicative", "component": "mlp"},
        {"strength": 1.5, "step_begin_only": True},
    ],
)
def test_steering_matches_transformers(rig, steering):
    prompt = rig.reference.ids("the first step so check the sum " * 6 + "\n\n")
    asked = {"prompt": prompt, "max_tokens": 4, "ignore_eos": True, "temperature": 0, "logprobs": 0}
    choice = rig.server.ok("/v1/completions", **asked, steering=steering, return_token_ids=True)[
        "choices"
    ][0]
    reply = choice["token_ids"]
    steered, plain = (
        rig.reference.run(prompt, reply[:-1], **settings)[0][range(4), reply].tolist()
        for settings in (steering, {"strength": 0})
    )
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(steered, abs=rig.case.tolerance)
    assert steered != pytest.approx(plain, abs=5 * rig.case.tolerance)


def test_a_reply_is_split_into_thought_and_answer(rig):
    thinks = rig.case.thought is not None
    reply = rig.reply_with(rig.thinking("it is blue") if thinks else "it is blue", stop=[" check"])
    assert (reply["reasoning"], reply["content"]) == (THOUGHT * thinks, "it is blue")
    assert reply["length"] == len(rig.reference.ids(THOUGHT)) * thinks


@pytest.mark.parametrize("closed", [True, False])
def test_a_tool_call_is_found_in_a_stream_as_in_a_whole_reply(rig, closed):
    case = rig.case
    text = rig.thinking(case.call) if case.thought else case.call
    if not closed and case.call_ends_thought:
        text = f"{case.thought[0]}{THOUGHT}{case.call}"
    reply = rig.reply_with(text, tools=TOOLS)
    assert (reply["calls"], reply["finish"]) == ([("weather", {"city": "Paris"})], "tool_calls")
    assert (reply["reasoning"], reply["content"]) == (THOUGHT if case.thought else "", "")


def test_a_budget_closes_the_thought_or_is_refused(rig):
    asked = {**THINKING, "think_budget": 3, "max_tokens": 12, "return_token_ids": True}
    if rig.case.thought is None:
        assert rig.server.refusal(CHAT, 400, **asked)["param"] == "think_budget"
        return
    opening, closing = rig.case.thought
    end = rig.reference.tokenizer.decode(rig.reference.ids(closing)[:1])
    with scripted(rig.server, "m", f"{opening}let me check"[: len(opening) + 3]):
        message = rig.server.ok(CHAT, **asked, stop=[end], temperature=0)["choices"][0]["message"]
    assert message["thinking_length"] == 3 + 1  # The closing phrase is one newline.
    assert message["reasoning"].endswith("\n")


@pytest.mark.parametrize("path", [CHAT, "/v1/responses"])
def test_the_configured_token_limit_holds(rig, path):
    endless = (rig.case.thought or [""])[0] + " so" * 200
    with scripted(rig.server, "m", endless):
        usage = rig.server.ok(
            path, **{"messages": says("sky")} if path == CHAT else {"input": "sky"}
        )["usage"]
    assert usage.get("completion_tokens", usage.get("output_tokens")) == DEFAULT_LIMIT
