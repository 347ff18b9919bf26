"""Versions that answer in stages: fitting, serving, the promise, outages and restarts."""

import asyncio
import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from bicameral.client.asynchronous import FitFailed
from bicameral.errors import BadRequest, Conflict, Overloaded, Unavailable
from bicameral.model.identity import Identity
from bicameral.tasks.scorer import TaskScorer
from tests.support.oracle import EASY, HARD, HARDEST, TEAMS, Oracle, graded_rows, text_of
from tests.support.task_graph import eventually, task_graph

ALL = ["encoder", "model", {"stage": "thinking", "think_budget": 40}]
ROWS, TRAFFIC = graded_rows(8), graded_rows(10, seed=1)
_draw = np.random.default_rng(9)
TEXTS = {degree: text_of("login", degree, _draw) for degree in (EASY, HARD, HARDEST)}


async def begin(graph, rows=ROWS, **settings):
    graph.reader = Oracle()
    await graph.client.put_task("team", question="Which team?", **settings)
    await graph.client.add_rows("team", rows)


async def staged(graph, stages=ALL, rows=ROWS, **settings):
    await begin(graph, rows, **settings)
    return await graph.client.fit("team", stages=stages, promote=True)


async def certified(graph, stages=ALL, **settings):
    await staged(graph, stages, **settings)
    return await graph.client.certify("team", 1, TRAFFIC, max_error=0.1)


def ask(graph, degree, **fields):
    return graph.client.decide(TEXTS[degree], task="team", **fields)


async def test_each_text_stops_at_the_first_stage_that_is_sure_and_one_certificate_covers_all(
    graph,
):
    certificate = await certified(graph)
    replies = [await ask(graph, degree, debug=True) for degree in TEXTS]
    assert [(r.stage, r.choice, r.accepted, r.calibrated) for r in replies] == [
        (stage, "login", True, True) for stage in ("encoder", "model", "thinking")
    ]
    assert [r.thinking["used"] for r in replies] == [False, False, True]
    assert [len(r.stages) for r in replies] == [1, 2, 3]
    thought = replies[2]
    assert thought.stages[-1].probabilities == thought.probabilities
    assert thought.thinking["system1"] == thought.stages[1].probabilities
    assert thought.usage["total_tokens"] == sum(
        one["total_tokens"] for one in thought.usage["by_model"].values()
    )

    # Serving gives the test rows just the answers that were certified.
    served = await graph.client.decide_batch([text for text, _ in TRAFFIC], task="team")
    assert sum(one.accepted for one in served) == round(certificate.coverage * len(TRAFFIC))
    assert certificate.coverage > 0.9
    for figures in certificate.stages:
        own = [one for one in served if one.stage == figures.stage]
        assert (figures.answered, figures.accepted) == (len(own), sum(r.accepted for r in own))
    shares, tokens = zip(*((one.share, one.tokens) for one in certificate.stages), strict=True)
    planned = [one.share for one in (await graph.client.version("team", 1)).stages]
    assert shares == pytest.approx(planned, abs=0.08)
    assert tokens[0] == 0 < min(tokens[1:])


async def test_the_fit_reports_what_each_stage_adds_and_costs(graph):
    version = await staged(graph)
    encoder, model, thinking = version.stages
    assert encoder.accuracy < model.accuracy - 0.1 < thinking.accuracy - 0.15
    assert version.held_out["accuracy"] == thinking.accuracy > 0.95
    assert (thinking.settings["think_budget"], model.fixed > model.broken) == (40, True)
    curve = [(one.tokens, one.error) for one in version.error_by_cost if one.stage == "model"]
    assert curve[0] == (0, pytest.approx(1 - encoder.accuracy))
    assert curve == sorted(curve, key=lambda point: point[0])
    assert curve[-1][1] < curve[0][1] - 0.1
    assert all(one.background for one in (*graph.reader.reads, *graph.reader.generations))


async def test_a_stage_that_is_tried_on_fewer_rows_gains_nothing_at_no_cost(graph):
    version = await staged(graph, ["encoder", {"stage": "model", "trial_rows": 20}])
    encoder, model = version.stages
    free = next(one for one in version.error_by_cost if one.stage == "model")
    assert model.rows < encoder.rows
    assert (free.tokens, free.error) == (0, pytest.approx(1 - encoder.accuracy))
    gain = (model.fixed - model.broken) / model.rows
    assert model.accuracy == pytest.approx(min(1, encoder.accuracy + gain))


async def test_options_in_another_order_get_the_same_answer(graph):
    await staged(graph)
    own = await ask(graph, HARDEST, debug=True)
    asked = {"kind": "choice", "question": "Which team?", "options": own.options[::-1]}
    turned = await graph.client.decide(TEXTS[HARDEST], debug=True, **asked)
    assert (turned.task, turned.probabilities) == ("team", own.probabilities[::-1])
    assert turned.thinking["system2"] == own.thinking["system2"][::-1]


async def test_a_later_stage_sees_the_shortlist_and_the_nearest_rows_but_never_its_own(graph):
    stage = {"stage": "model", "shortlist": 2, "examples": 3}
    await staged(graph, ["encoder", stage], descriptions={"login": "cannot get in"})
    for read in graph.reader.reads:
        texts = [line for line in graph.reader.text(read).splitlines() if line.count("#") == 3]
        assert (len(read.labels), len(texts), len(set(texts))) == (2, 4, 4)
    reply = await ask(graph, HARD, debug=True)
    prompt, before = graph.reader.text(graph.reader.reads[-1]), reply.stages[0].probabilities
    left_out = int(np.argmin(before))
    assert f") {reply.options[left_out]}" not in prompt
    assert reply.probabilities[left_out] == before[left_out]
    assert sum(reply.probabilities) == pytest.approx(1)
    assert any("login: cannot get in" in graph.reader.text(one) for one in graph.reader.reads)


async def test_no_ordinary_key_is_shown_the_rows_in_a_prompt(graph):
    await staged(graph)
    for field in ("debug_info", "return_reasoning"):
        with pytest.raises(BadRequest, match="the task's rows"):
            await ask(graph, HARDEST, **{field: True})
    bare = [ALL[0], *({"stage": name, "examples": 0} for name in ("model", "thinking"))]
    await graph.client.fit("team", stages=bare, promote=True)
    assert (await ask(graph, HARDEST, return_reasoning=True)).thinking["reasoning"] == "I think so."
    assert ROWS[0][0] not in json.dumps((await graph.client.download("team", 2))[0])


async def test_max_share_and_threshold_bound_what_a_stage_gets(graph):
    capped = await staged(graph, ["encoder", {"stage": "model", "max_share": 0.2}])
    assert 0.1 < capped.stages[1].share <= 0.2
    assert len(graph.reader.reads) <= 0.2 * len(ROWS)
    given = ["encoder", {"stage": "model", "threshold": 0.999, "trial_rows": 30}]
    wide = (await graph.client.fit("team", stages=given)).stages[1]
    assert (wide.threshold, wide.share > 0.5, wide.rows < 60) == (0.999, True, True)


@pytest.mark.parametrize(
    ("stages", "answered_by"),
    [
        (["model", "thinking"], ["model", "model", "thinking"]),
        (["encoder", "thinking"], ["encoder", "thinking", "thinking"]),
        (["thinking"], ["thinking"] * 3),
    ],
)
async def test_any_stage_may_be_left_out(graph, stages, answered_by):
    await certified(graph, stages)
    replies = [await ask(graph, degree) for degree in TEXTS]
    assert [(r.stage, r.choice, r.accepted) for r in replies] == [
        (stage, "login", True) for stage in answered_by
    ]


async def test_auto_keeps_only_the_stages_that_pay(graph):
    def kept(version):
        return [one.stage for one in version.stages if one.kept]

    assert kept(await staged(graph, "auto")) == ["encoder", "model", "thinking"]
    await graph.client.delete_task("team")
    assert kept(await staged(graph, "auto", graded_rows(12, degrees=[HARD]))) == ["model"]
    await graph.client.delete_task("team")
    await begin(graph, graded_rows(30))
    graph.reader.knows = False
    useless = await graph.client.fit("team", stages="auto", promote=True)
    assert (kept(useless), len(graph.reader.generations)) == (["encoder"], 40)
    await graph.client.fit("team", features="encoder")
    plain = await ask(graph, HARD, task_version=2)
    assert (await ask(graph, HARD)).probabilities == plain.probabilities


async def test_a_refit_pays_for_no_slow_answer_twice(stored):
    await certified(stored)
    calls = len(stored.reader.reads), len(stored.reader.generations)
    assert (await stored.client.fit("team", stages=ALL)).accepts
    assert (len(stored.reader.reads), len(stored.reader.generations)) == calls
    await stored.client.fit("team", stages=[*ALL[:2], {"stage": "thinking", "nowait": True}])
    assert all(one.controls.nowait for one in stored.reader.generations[calls[1] :])
    assert len(stored.reader.generations) > calls[1]
    assert (await ask(stored, HARDEST, task_version=3)).nowait


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": "off"},
        {"thinking": "on"},
        {"threshold": 0.3},
        {"think_budget": 39},
        {"early_exit": True},
        {"nowait": True},
        {"shortlist": 2},
    ],
    ids=str,
)
async def test_a_request_that_changes_a_stage_is_answered_and_not_accepted(graph, fields):
    await certified(graph)
    easy, hardest = await ask(graph, EASY, **fields), await ask(graph, HARDEST, **fields)
    assert [(r.not_accepted, r.calibrated) for r in (easy, hardest)] == [("overridden", False)] * 2
    assert (easy.stage == "thinking") == (fields == {"thinking": "on"})
    if fields in ({"thinking": "off"}, {"threshold": 0.3}):
        assert hardest.stage == "model"
    elif "shortlist" not in fields:
        last = graph.reader.generations[-1]
        asked = last.max_tokens == 39, last.exit_reads is not None, last.controls.nowait
        assert asked == tuple(key in fields for key in ("think_budget", "early_exit", "nowait"))


async def test_the_versions_own_settings_change_nothing_whatever_the_config_says(tmp_path):
    decide = {"thinking": "on", "think_budget": 7, "early_exit": True}
    async with task_graph(tmp_path, model={"decide": decide}) as graph:
        await certified(graph, [*ALL[:2], {**ALL[2], "early_exit": False}])
        same = {"thinking": "auto", "think_budget": 40, "early_exit": False, "nowait": False}
        assert [(await ask(graph, degree, **same)).accepted for degree in TEXTS] == [True] * 3
        assert (await ask(graph, EASY)).stage == "encoder"
        assert (
            graph.reader.generations[-1].max_tokens,
            graph.reader.generations[-1].exit_reads,
        ) == (40, None)
        with pytest.raises(BadRequest, match="there is no 'reflect'"):
            await ask(graph, EASY, steering={"strength": 1})


@pytest.mark.parametrize("failure", [Unavailable("it is down"), Overloaded("it is full")])
async def test_without_a_later_stage_the_earlier_answer_comes_back_not_accepted(graph, failure):
    await certified(graph)
    whole = await ask(graph, HARDEST, debug=True)
    for broken, stage, before in (("thought_failure", "thinking", 1), ("failure", "model", 0)):
        setattr(graph.reader, broken, failure)
        reply = await ask(graph, HARDEST)
        assert reply.probabilities == whole.stages[before].probabilities
        assert (reply.not_accepted, reply.stage) == (
            "stage_unavailable",
            whole.stages[before].stage,
        )
        assert (reply.stage_skipped.stage, reply.stage_skipped.message) == (stage, failure.message)
        assert (await ask(graph, EASY)).accepted
    graph.reader.failure = graph.reader.thought_failure = None
    assert (await ask(graph, HARDEST)).accepted


async def carried_by_the_model(graph):
    """Certifies a version whose encoder alone is over the budget."""
    await staged(graph, ALL[:2], graded_rows(10, degrees=[EASY, HARD]))
    easy, hard = graded_rows(20, 1, [EASY]), graded_rows(80, 2, [HARD])
    easy[::4] = [(text, TEAMS[TEAMS.index(label) - 1]) for text, label in easy[::4]]
    certificate = await graph.client.certify("team", 1, easy + hard, max_error=0.1)
    assert certificate.stages[0].errors > 0.15 * certificate.stages[0].accepted


async def test_a_stage_that_only_a_later_one_makes_up_for_accepts_nothing_in_an_outage(graph):
    await carried_by_the_model(graph)
    assert (await ask(graph, EASY)).accepted
    graph.reader.failure = Unavailable("it is down")
    assert [(await ask(graph, d)).not_accepted for d in (HARD, EASY)] == ["stage_unavailable"] * 2
    graph.reader.failure = None
    assert [(await ask(graph, degree)).accepted for degree in (HARD, EASY)] == [True] * 2


async def test_nor_does_it_once_the_later_stages_model_has_changed(graph):
    await carried_by_the_model(graph)
    graph.spec = replace(graph.spec, identity=Identity("other"))
    graph.routers[0]._scorer = TaskScorer(graph.config.models[0], graph.spec)
    assert (await ask(graph, HARD)).not_accepted == "model_changed"
    assert (await ask(graph, EASY)).not_accepted == "stage_unavailable"
    # Another version's success says nothing of this one.
    await graph.client.fit("team", stages=ALL[:2])
    assert (await ask(graph, HARD, task_version=2)).accepted
    assert not (await ask(graph, EASY)).accepted


async def test_a_request_with_its_own_settings_neither_begins_nor_ends_an_outage(graph):
    await carried_by_the_model(graph)
    graph.reader.failure = Unavailable("it is down")
    await ask(graph, HARD, shortlist=2)
    assert (await ask(graph, EASY)).accepted
    await ask(graph, HARD)
    graph.reader.failure = None
    await ask(graph, HARD, shortlist=2)
    assert not (await ask(graph, EASY)).accepted


async def test_a_text_too_long_for_a_later_stage_is_answered_and_never_accepted(graph):
    await certified(graph)
    long = " ".join([TEXTS[HARD]] * 1500)  # The encoder is as unsure of it as of one.
    reply = await graph.client.decide(long, task="team")
    assert (reply.stage, reply.not_accepted) == ("encoder", "too_long")
    more = [(long + " x" * count, "login") for count in range(3)]
    await graph.client.add_rows("team", more[:1])
    await graph.client.add_test_rows("team", more[1:])
    assert (await graph.client.fit("team", stages=ALL)).certificate.coverage < 150 / 152 + 1e-9


async def test_a_text_that_the_encoder_cannot_read_goes_on_with_every_option(graph):
    await certified(graph, ["encoder", {"stage": "model", "shortlist": 2}])
    reply = await graph.client.decide("👍", task="team")
    assert (reply.stage, reply.not_accepted) == ("model", "out_of_scope")
    assert len(graph.reader.reads[-1].labels) == 3


async def test_a_changed_model_or_setting_stops_only_the_answers_that_depend_on_it(tmp_path):
    async def reasons(graph):
        graph.reader = Oracle()
        return [(await ask(graph, degree)).not_accepted for degree in TEXTS]

    async with task_graph(tmp_path) as graph:
        await certified(graph)
        expected = (await ask(graph, HARD)).probabilities
    async with task_graph(tmp_path, model={"decide": {"instruction": "Guess."}}) as graph:
        assert await reasons(graph) == [None, None, "model_changed"]
        assert "another decide.instruction" in (await graph.client.version("team", 1)).warning
        model, router = graph.config.models[0], graph.routers[0]
        tempered = replace(graph.spec, temperatures={"choice": 9.0}, prompt_version=2)
        router._scorer = TaskScorer(model, tempered)
        assert (await ask(graph, HARD)).probabilities == pytest.approx(expected)
        router._scorer = TaskScorer(model, replace(graph.spec, identity=Identity("other")))
        assert await reasons(graph) == [None, "model_changed", "model_changed"]
    async with task_graph(tmp_path, model={"source": "other"}) as graph:
        with pytest.raises(Conflict, match="needs m for its model stage"):
            await ask(graph, EASY)


async def test_its_files_carry_the_stages_and_are_checked(graph):
    await certified(graph)
    task, weights = await graph.client.download("team", 1)
    await graph.client.upload("copy", task, weights, promote=True)
    copied = await graph.client.decide(TEXTS[HARDEST], task="copy")
    assert (task["version"], copied.probabilities) == (4, (await ask(graph, HARDEST)).probabilities)
    record = task["stages"]
    for damaged, problem in [
        (task | {"version": 3}, "version 4 of the format"),
        (task | {"stages": record | {"stages": record["stages"][::-1]}}, "out of order"),
        (task | {"stages": record | {"examples": record["examples"][1:]}}, "an embedding for each"),
    ]:
        with pytest.raises(BadRequest, match=problem):
            await graph.client.upload("damaged", damaged, weights)


async def restarted_midway(graph, start, meanwhile=None):
    """Gives the thoughts that were asked for, before the restart and after it."""
    done = len(graph.reader.generations)
    graph.reader.thoughts_left = 10
    await start()

    async def is_waiting():
        job = (await graph.client.jobs("team"))[-1]
        return graph.reader.thoughts_left == 0 and job.progress > 0

    await eventually(is_waiting)
    await asyncio.sleep(0.3)  # For the last of them to be stored.
    if meanwhile:
        await meanwhile()
    await graph.kill_registry()
    graph.reader.thoughts_left = math.inf
    await graph.start_registry()

    async def has_ended():
        return (await graph.client.jobs("team"))[-1].ended

    await eventually(has_ended)
    assert (await graph.client.jobs("team"))[-1].status == "done"
    return [tuple(one.prompt.ids) for one in graph.reader.generations[done:]]


async def test_a_fit_and_a_certification_go_on_after_a_restart_and_repeat_no_thought(stored):
    client, rows = stored.client, [{"state": text, "label": label} for text, label in TRAFFIC]
    await begin(stored)
    thoughts = await restarted_midway(
        stored, lambda: client.fit("team", stages=ALL, promote=True, wait=False)
    )
    assert len(set(thoughts)) == len(thoughts) > 10
    path = "/v1/tasks/team/versions/1/certify?wait=false&max_error=0.1"
    thoughts = await restarted_midway(stored, lambda: client.post(path, {"rows": rows}))
    assert len(set(thoughts)) == len(thoughts) > 10
    task = await client.task("team")
    assert (task.live, task.accepts, task.test_rows) == (1, True, len(rows))


async def test_a_fit_that_is_cut_off_while_it_certifies_is_still_promoted(graph):
    await staged(graph, max_error=0.1)
    await graph.client.add_test_rows("team", TRAFFIC)
    await restarted_midway(
        graph, lambda: graph.client.fit("team", stages=ALL, promote=True, wait=False)
    )
    task = await graph.client.task("team")
    assert (task.live, task.accepts) == (2, True)


async def test_a_job_waits_for_a_model_that_has_gone_away_but_not_for_ever(graph):
    await begin(graph)
    graph.reader.thought_failure = Unavailable("it is down")
    with pytest.raises(FitFailed, match="it is down"):
        await graph.client.fit("team", stages=ALL)
    generate, graph.reader.thought_failure = graph.reader.generate, Unavailable("it is down")

    async def fails_once(generation):
        try:
            return await generate(generation)
        finally:
            graph.reader.thought_failure = None

    graph.reader.generate = fails_once
    assert (await graph.client.fit("team", stages=ALL)).stages[2].accuracy > 0.95


async def test_stages_that_cannot_be_honoured_are_refused_by_name(graph):
    await begin(graph)
    for body, problem in [
        ({"stages": "all"}, 'stages: must be "auto"'),
        ({"stages": []}, "stages: List should have at least 1"),
        ({"stages": ["modle"]}, "stages[0].stage"),
        ({"stages": ["model", "encoder"]}, "must be in the order"),
        ({"stages": ["model", "model"]}, "each at most once"),
        ({"stages": ["encoder", {"stage": "model", "nowait": True}]}, "stages[1]: nowait is not"),
        ({"stages": ["encoder", {"stage": "model", "shortlist": 1}]}, "stages[1].shortlist"),
        ({"stages": [{"stage": "model", "max_share": 0.5}]}, "max_share needs an earlier stage"),
        ({"stages": [{"stage": "model", "examples": 2}]}, "examples needs the encoder"),
        ({"stages": [{"stage": "model", "model": "large"}]}, "stages[0]: no model is named"),
        ({"stages": ["encoder"], "features": "model"}, "features: cannot be given with stages"),
    ]:
        assert problem in await graph.refusal("POST", "/v1/tasks/team/versions", 400, json=body)
    with pytest.raises(FitFailed, match="there is no 'reflect'"):
        await graph.client.fit("team", stages=[{"stage": "thinking", "steering": {"strength": 1}}])


@pytest.mark.parametrize("stages", [ALL[:2], None])
async def test_another_chat_template_is_noticed_and_no_old_answer_is_reused(graph, stages):
    await begin(graph, graded_rows(12, degrees=[HARD]), max_error=0.1)
    await graph.client.add_test_rows("team", graded_rows(20, 1, [HARD]))
    how = {"stages": stages} if stages else {"features": "model"}
    assert (await graph.client.fit("team", promote=True, **how)).accepts
    graph.spec = replace(graph.spec, chat_template=graph.spec.chat_template + " ", fingerprint="2")
    graph.routers[0]._scorer = TaskScorer(graph.config.models[0], graph.spec)
    reply = await ask(graph, HARD)
    assert (reply.not_accepted, "chat template" in reply.task_warning) == ("model_changed", True)
    graph.reader.knows = False
    assert not (await graph.client.fit("team", **how)).accepts


async def test_a_dialects_scale_gets_the_prompt_that_was_certified(tmp_path):
    async with task_graph(tmp_path, model={"decide": {"readout": "names"}}) as graph:
        graph.spec = replace(graph.spec, prompt_version=2)
        levels = list(TEAMS[::-1])
        await staged(graph, ["model"], options=levels)
        graph.reader.reads.clear()
        await ask(graph, HARD)
        question = {"type": "score", "instructions": "Which team?", "criteria": levels}
        body = {"model": "m", "state": TEXTS[HARD], "questions": {"q": question}}
        assert (await graph.client.post("/v1/systemone", body))["x_task"] == {"q": "team"}
        first, second = graph.reader.reads
        assert first.prompt.ids == second.prompt.ids


async def test_the_configs_thinking_does_not_turn_an_outage_into_an_error(tmp_path):
    async with task_graph(tmp_path, model={"decide": {"thinking": "auto"}}) as graph:
        await certified(graph, ALL[:2])
        assert (await ask(graph, HARDEST, thinking="on")).stage == "thinking"
        graph.reader.failure = Unavailable("it is down")
        assert (await ask(graph, HARDEST)).not_accepted == "stage_unavailable"


async def test_a_resumed_certification_keeps_its_thoughts_and_a_newer_budget(graph):
    await staged(graph, max_error=0.3)
    await graph.client.put_task("other", question="Other?")
    rows = [{"state": text, "label": label} for text, label in TRAFFIC]

    async def meanwhile():
        await graph.client.put_task("team", max_error=0.01)
        await graph.client.delete_task("other")

    start = partial(
        graph.client.post, "/v1/tasks/team/versions/1/certify?wait=false", {"rows": rows}
    )
    thoughts = await restarted_midway(graph, start, meanwhile)
    task = await graph.client.task("team")
    assert (task.max_error, task.accepts, len(thoughts)) == (0.01, False, len(set(thoughts)))


async def test_a_resumed_push_is_promoted_and_a_resumed_fit_survives_a_further_outage(graph):
    await staged(graph, max_error=0.1)
    files = await graph.client.download("team", 1)

    async def push():
        call = graph.client.upload("team", *files, test_rows=TRAFFIC, promote=True)
        asyncio.create_task(call).add_done_callback(asyncio.Task.exception)

    await restarted_midway(graph, push)
    assert (await graph.client.task("team")).live == 2

    generate, failures = graph.reader.generate, [Unavailable("it is down")]

    async def fails_once_in_the_certification(generation):
        if failures and any(text in graph.reader.text(generation) for text, _ in TRAFFIC):
            raise failures.pop()
        return await generate(generation)

    graph.reader.generate = fails_once_in_the_certification
    stages = [*ALL[:2], {"stage": "thinking", "think_budget": 41}]
    await restarted_midway(
        graph, partial(graph.client.fit, "team", stages=stages, promote=True, wait=False)
    )
    assert ((await graph.client.task("team")).live, failures) == (3, [])


async def test_options_that_are_letters_are_never_narrowed(graph):
    letters = dict(zip(TEAMS, "ABC", strict=True))
    await begin(
        graph, [(text, letters[label]) for text, label in ROWS], descriptions={"A": "money"}
    )
    version = await graph.client.fit("team", stages=ALL[:2], promote=True)
    assert version.stages[1].settings["shortlist"] == 0
    with pytest.raises(BadRequest, match="shortlist: a task would not honour it"):
        await ask(graph, HARD, shortlist=2)
