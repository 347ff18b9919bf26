"""When a thought ends early, which model has it, and how many there are."""

import math
from dataclasses import replace

import pytest

from bicameral.api.check_config import checked_config
from bicameral.config.decide import EarlyExit
from bicameral.decision.early_exit import ExitWatcher
from bicameral.decision.reader import Logprobs
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Usage
from bicameral.errors import ConfigError
from tests.support.pure import spec_of
from tests.support.pure_graph import PureGraph

ASKED = {"kind": "choice", "question": "Which?", "options": ["a", "b", "c"], "state": "it"}
LARGE = {"name": "large", "source": "l", "aliases": ["big"]}
STEP = "word\n\n"


async def exit_of(first_option, piece, **rule):
    """A token is a character, and the thought arrives `piece` tokens at a time."""
    text, reads = (STEP * len(first_option)).encode(), []

    async def read_after(ids):
        reads.append(len(ids))
        p = first_option[len(ids) // len(STEP) - 1]
        return Logprobs([math.log(p), math.log(1 - p)], Usage(passes=1))

    watcher = ExitWatcher(EarlyExit(**rule), lambda ids: bytes(ids).decode(), read_after)
    for end in range(piece, len(text) + piece, piece):
        if found := await watcher.advance(list(text[:end])):
            break
    assert watcher.usage.passes == len(reads)
    return found and len(found[0]) / len(STEP), [end / len(STEP) for end in reads]


@pytest.mark.parametrize("piece", [1, 5, 100])
@pytest.mark.parametrize(
    ("first_option", "steps"),
    [
        ([0.95, 0.95, 0.95, 0.95], 3),
        ([0.95, 0.95, 0.6, 0.95, 0.95, 0.95, 0.95], 6),
        ([0.95, 0.05, 0.05, 0.05, 0.95], 4),
        ([0.95, 0.05, 0.95, 0.05], None),
        ([0.6, 0.6, 0.6, 0.6], None),
    ],
)
async def test_it_ends_after_three_sure_reads_in_a_row_that_agree(first_option, steps, piece):
    assert (await exit_of(first_option, piece, step_tokens=1))[0] == steps


async def test_reads_are_at_step_boundaries_that_are_far_enough_apart():
    assert await exit_of([0.6] * 7, 1, step_tokens=len(STEP) + 1) == (None, [2, 4, 6])


@pytest.mark.parametrize(
    ("configured", "asked", "rule"),
    [
        (False, None, None),
        (False, True, EarlyExit()),
        (True, None, EarlyExit()),
        ({"reads": 5}, True, EarlyExit(reads=5)),
        ({"reads": 5}, {"confidence": 0.5}, EarlyExit(reads=5, confidence=0.5)),
        ({"reads": 5}, False, None),
    ],
)
async def test_a_requests_early_exit_overrides_the_configs(configured, asked, rule):
    graph = PureGraph(decide={"early_exit": configured})
    await graph.client.post("/v1/decide", json={**ASKED, "thinking": "on", "early_exit": asked})
    assert graph.thinking.early_exit == rule


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"early_exit": True, "thinking": "off"}, 400, "thinking"),
        ({"early_exit": {"reads": 0}}, 400, "early_exit.reads"),
        ({"early_exit": {"read": 2}}, 400, "early_exit.read"),
        ({"early_exit": "yes"}, 400, "early_exit"),
        ({"system2_model": "large", "thinking": "off"}, 400, "thinking"),
        ({"system2_model": "absent"}, 404, "system2_model"),
        ({"system2_model": "mute"}, 400, "system2_model"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(fields, status, param):
    graph = PureGraph(others=[LARGE, {"source": "mute", "decide": {"system2": False}}])
    reply = await graph.client.post("/v1/decide", json={**ASKED, "thinking": "on", **fields})
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)


async def test_the_large_model_is_left_asleep_until_system1_is_unsure():
    settings = {"system2": False, "system2_model": "big", "thinking": "auto"}
    graph = PureGraph(others=[LARGE], decide=settings)
    sure = (await graph.client.post("/v1/decide", json={**ASKED, "threshold": 0})).json()
    assert ("by_model" in sure["usage"], graph.asked) == (False, [("info", "m")])
    unsure = (await graph.client.post("/v1/decide", json={**ASKED, "threshold": 1})).json()
    assert graph.asked[-2:] == [("info", "large"), ("system2", "large")]
    assert (unsure["model"], unsure["thinking"]["model"]) == ("m", "large")
    own, other = unsure["usage"]["by_model"].values()
    assert own == sure["usage"]
    assert own["total_tokens"] + other["total_tokens"] == unsure["usage"]["total_tokens"]


async def test_a_dialect_adds_up_each_models_usage():
    questions = [{"type": "predicate", "instructions": text} for text in ("So?", "And?")]
    body = {"input": "it", "questions": questions, "thinking": "on", "system2_model": "large"}
    reply = (await PureGraph(others=[LARGE]).client.post("/v1/decisions", json=body)).json()
    totals = {name: one["total_tokens"] for name, one in reply["x_usage_by_model"].items()}
    assert (list(totals), sum(totals.values())) == (["m", "large"], reply["usage"]["total_tokens"])
    assert len(reply["x_label_mass"]) == 2


@pytest.mark.parametrize(
    ("strategy", "options", "thoughts"), [("auto", 3, 1), ("permute", 3, 4), ("tournament", 20, 3)]
)
async def test_system2_only_honours_the_strategy(strategy, options, thoughts):
    body = {**ASKED, "options": [f"item {n}" for n in range(options)], "system2_only": True}
    reply = (await PureGraph().client.post("/v1/decide", json=body | {"strategy": strategy})).json()
    assert reply["adaptation"] == strategy.replace("auto", "single")
    assert reply["num_model_requests"] == 2 * thoughts
    assert sum(reply["probabilities"]) == pytest.approx(1)


@pytest.mark.parametrize(("own", "rule"), [({}, EarlyExit(reads=5)), ({"early_exit": False}, None)])
async def test_the_asked_models_early_exit_overrides_the_thinkers(own, rule):
    large = {**LARGE, "decide": {"early_exit": {"reads": 5}, "think_budget": 7}}
    graph = PureGraph(others=[large], decide={"system2_model": "large", **own})
    await graph.client.post("/v1/decide", json={**ASKED, "thinking": "on"})
    shown = (await graph.client.get("/v1/decide/info?brief=true")).json()["defaults"]
    assert (graph.thinking.early_exit, graph.thinking.budget) == (rule, 7)
    assert (shown["early_exit"], shown["think_budget"]) == (rule and rule.model_dump(), 7)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"engine": {"max_num_seqs": 1}}, "max_num_seqs"),
        ({"engine": {"enable_prefix_caching": False}}, "enable_prefix_caching"),
        ({"steering": {"defaults": {"strength": 1.0, "type": "probe_last_token"}}}, "adaptive"),
    ],
)
async def test_early_exit_is_refused_where_it_cannot_save_however_sure_system1_is(settings, cause):
    others, own = [LARGE | settings], {"system2_model": "large", "thinking": "auto"}
    body = {**ASKED, "threshold": 0, "early_exit": True}
    reply = await PureGraph(others=others, decide=own).client.post("/v1/decide", json=body)
    assert (reply.status_code, cause in reply.text) == (400, True)
    with pytest.raises(ConfigError, match=rf"models\[0\].decide.early_exit.*{cause}"):
        checked_config({"models": [{"source": "m", "decide": own | {"early_exit": True}}, *others]})


@pytest.mark.parametrize("thinking", ["off", "auto"])
async def test_turning_steering_off_does_not_wake_the_large_model(thinking):
    graph = PureGraph(others=[LARGE], decide={"system2_model": "large"})
    off = {"thinking": thinking, "threshold": 0, "steering": {"strength": 0}, "nowait": False}
    reply = await graph.client.post("/v1/decide", json=ASKED | off)
    assert (reply.status_code, graph.asked) == (200, [("info", "m")])


async def test_usage_names_the_other_model_when_it_alone_worked():
    body = {**ASKED, "system2_only": True, "system2_model": "large"}
    reply = await PureGraph(others=[LARGE]).client.post("/v1/decide", json=body)
    assert list(reply.json()["usage"]["by_model"]) == ["large"]


def test_a_model_that_is_named_to_think_and_cannot_fails_at_its_start():
    large = {**LARGE, "decide": {"prompt": "plain"}}
    config = checked_config(
        {"models": [{"source": "m", "decide": {"system2_model": "big"}}, large]}
    )
    with pytest.raises(ConfigError, match="chat template"):
        Scorer(config.models[1], replace(spec_of(), chat_template=None))


async def test_reads_can_be_at_the_ends_of_sentences_and_lines():
    text, reads = b"It is 3.5 m. Is it?\nYes\n\nso", []

    async def read_after(ids):
        reads.append(bytes(ids[-2:]))
        return Logprobs([0.0, 0.0], Usage())

    rule = EarlyExit(at="sentence", step_tokens=2)
    await ExitWatcher(rule, lambda ids: bytes(ids).decode(), read_after).advance(list(text))
    assert reads == [b"m.", b"t?", b"s\n"]
