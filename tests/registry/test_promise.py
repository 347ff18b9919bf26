"""No ordinary call makes `accepted` false, or switches it off by accident."""

import asyncio
import csv
import json

import numpy as np
import pytest

from bicameral.errors import BadRequest, Conflict, NotFound
from bicameral.model.identity import Identity
from tests.support.task_graph import eventually, rows_about

TEAMS = ("billing", "login")
LOG = {"days": 30}
SURE = "invoice refund charge"


def traffic(each=60, seed=1):
    return rows_about(*TEAMS, each=each, seed=seed)


def swapped(rows):
    return [(text, TEAMS[label == TEAMS[0]]) for text, label in rows]


async def certified(graph, **settings):
    await graph.fitted("team", *TEAMS, **{"max_error": 0.1, **settings})
    return await graph.client.certify("team", 1, traffic())


async def reason(graph, text=SURE, **fields):
    answer = await graph.client.decide(text, task="team", log_decision=False, **fields)
    assert answer.accepted == (answer.not_accepted is None)
    return answer.not_accepted


async def audit(graph, rows):
    answers = await graph.client.decide_batch([text for text, _ in rows], task="team")
    labels = {answer.id: label for answer, (_, label) in zip(answers, rows, strict=True)}
    for waiting in await graph.client.review("team", len(rows)):
        await graph.client.feedback(waiting.id, labels[waiting.id])


async def test_test_rows_are_kept_out_of_fits_and_certify_each_new_version(stored):
    client = stored.client
    await certified(stored)
    assert [(row.state, row.label) for row in await client.test_rows("team")] == traffic()
    await client.add_rows("team", [(text.upper() + "!", label) for text, label in traffic()[:10]])
    refit = await client.fit("team", features="encoder", promote=True)
    assert (refit.live, refit.accepts, refit.rows, refit.certifying_rows) == (True, True, 16, 10)
    assert (refit.certificate.rows, await reason(stored)) == (120, None)

    exported = await stored.http.get("/v1/tasks/team/test_rows?format=csv")
    assert len(list(csv.reader(exported.text.splitlines()))) == 121
    again = await stored.http.post("/v1/tasks/team/test_rows", content=exported.content)
    assert (again.json()["unchanged"], again.json()["rows"]) == (120, 120)
    first = (await client.test_rows("team"))[0].id
    assert await client.delete_test_rows("team", first) == 1
    with pytest.raises(NotFound):
        await client.delete_test_rows("team", first)
    assert await client.delete_test_rows("team") == 119
    assert ((await client.task("team")).test_rows, await reason(stored)) == (0, None)
    assert (await client.fit("team", features="encoder")).rows == 26


async def test_a_version_that_would_accept_nothing_goes_live_only_by_force(graph):
    client = graph.client
    await certified(graph)
    await client.delete_test_rows("team")
    refused = "would accept nothing, and version 1 accepts about"
    with pytest.raises(Conflict, match=f"version 2 {refused}.*no rows to certify on"):
        await client.fit("team", features="encoder", promote=True)
    with pytest.raises(Conflict, match=f"version 3 is stored, but is not live: .*{refused}"):
        await client.upload("team", *await client.download("team", 2), promote=True)
    with pytest.raises(Conflict, match=refused):
        await client.promote("team", 2)
    await client.add_rows("team", rows_about(*TEAMS, "delivery", each=12, seed=2))
    better = await client.fit("team", features="encoder", promote="if_better")
    assert better.promotion.new["accuracy"] > better.promotion.live["accuracy"]
    assert refused in better.promotion.reason
    assert ((await client.task("team")).live, await reason(graph)) == (1, None)

    for force in (
        lambda: client.promote("team", 2, force=True),
        lambda: client.fit("team", features="encoder", promote=True, force=True),
    ):
        await force()
        assert await reason(graph) == "uncertified"
        await client.rollback("team")
        assert await reason(graph) is None
    with pytest.raises(BadRequest, match="force: needs promote"):
        await client.fit("team", force=True)


async def test_if_better_keeps_the_version_that_accepts_more(graph):
    client = graph.client
    await certified(graph)
    ambiguous = [(f"invoice password {index}", TEAMS[index % 2]) for index in range(80)]
    await client.add_test_rows("team", ambiguous + traffic(seed=9))
    await client.add_rows("team", rows_about(*TEAMS, "delivery", each=12, seed=2))
    version = await client.fit("team", features="encoder", promote="if_better")
    assert (version.accepts, version.live) == (True, False)
    assert "and the live version accepts 100.0%" in version.promotion.reason


async def test_a_version_of_an_encoder_that_is_gone_does_not_replace_one_that_accepts(graph):
    await certified(graph)
    graph.words.identity = Identity("second")
    assert await reason(graph) == "model_changed"
    await graph.client.fit("team", features="encoder", promote=True)
    with pytest.raises(Conflict, match=r"would accept nothing.*now has revision second"):
        await graph.client.rollback("team")


async def test_a_budget_that_voids_the_live_certificate_needs_force(graph):
    client = graph.client
    await certified(graph)
    for change in ({"max_error": 0.01}, {"max_error": None}, {"min_recall": {"login": 0.9}}):
        with pytest.raises(Conflict, match="live version 1 would then accept nothing"):
            await client.put_task("team", **change)
    failed = await client.certify("team", 1, max_error=0.001)
    assert (failed.threshold, "budget is unchanged" in failed.message) == (None, True)
    assert ((await client.task("team")).max_error, await reason(graph)) == (0.1, None)
    await client.certify("team", 1, max_error=0.05)
    assert ((await client.task("team")).max_error, await reason(graph)) == (0.05, None)
    await client.put_task("team", max_error=0.001, force=True)
    assert await reason(graph) == "uncertified"
    await client.put_task("team", max_error=0.2)
    assert await reason(graph) is None


async def test_rollback_goes_to_the_version_that_was_live_before(stored):
    client = stored.client
    for _ in range(2):
        await stored.fitted("team", *TEAMS)
    assert (await client.rollback("team")).live == 1
    await stored.fitted("team", *TEAMS)
    await client.promote("team", 2)
    assert [(await client.rollback("team")).live for _ in range(2)] == [3, 1]
    with pytest.raises(Conflict, match="no version of team was live before"):
        await client.rollback("team")
    body = {"version": 2, "rollback": True}
    assert "not live just before" in await stored.refusal(
        "PUT", "/v1/tasks/team/live", 409, json=body
    )


async def test_an_attempt_on_a_few_rows_leaves_the_standing_certificate(graph):
    client = graph.client
    first = await certified(graph)
    assert await client.certify("team", 1, traffic()) == first
    await client.delete_test_rows("team")
    few = await client.certify("team", 1, traffic(10, seed=2))
    assert (few.status, few.risk, "earlier certificate stays" in few.message) == ("failed", 0, True)
    version = await client.version("team", 1)
    assert (version.certificate, version.certificates) == (first, [first, few])
    assert await reason(graph) is None
    risks = [(await client.certify("team", 1, traffic(seed=seed))).risk for seed in (3, 4)]
    assert [first.risk, *risks] == pytest.approx([0.06, 0.02, 0.02 / 3])


async def test_rows_that_show_the_standing_certificate_wrong_end_it(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, max_error=0.1)
    await client.certify("team", 1, traffic(500))
    found = await client.certify("team", 1, swapped(traffic(10, seed=2)))
    assert (found.rows, "is withdrawn, because" in found.message) == (20, True)
    assert await reason(graph) == "withdrawn"
    # The thousand earlier rows would have hidden the twenty.
    assert not (await client.fit("team", features="encoder")).accepts
    assert sum(row.stale for row in await client.test_rows("team")) == 1000


async def test_audits_that_show_it_wrong_stop_it_until_it_is_certified_again(stored):
    client = stored.client
    await certified(stored, log=LOG, audit_rate=1)
    await client.fit("team", features="encoder", promote=True)
    await audit(stored, swapped(traffic(4, seed=2)))
    task = await client.task("team")
    assert (task.accepts, task.drift, await reason(stored)) == (False, True, "withdrawn")
    assert "accepted answers to audits were wrong" in task.drift_reason
    assert await reason(stored, task_version=1) == "withdrawn"
    assert (await client.certify("team", 2, traffic())).status == "failed"

    await client.certify("team", 2, traffic(200, seed=3))
    assert await reason(stored) == "withdrawn"
    await audit(stored, traffic(70, seed=4))
    assert (await client.certify("team", 2)).status == "passed"
    assert await reason(stored) is None


async def test_audits_count_only_from_the_moment_at_which_a_waiting_fit_read_its_rows(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, log=LOG, audit_rate=1, max_error=0.1)
    await client.add_rows("team", traffic(1, seed=5))
    graph.words.open.clear()
    await client.fit("team", features="encoder", wait=False)
    queued = asyncio.create_task(client.fit("team", features="encoder"))

    async def is_queued():
        return len((await client.task("team")).versions) == 3

    await eventually(is_queued)
    async with graph.registry._state.lock:  # Holds the first fit at its last step.
        graph.words.open.set()
        rows = traffic(30)
        answers = await client.decide_batch([text for text, _ in rows], task="team")
    await queued
    for answer, (_, label) in zip(answers, rows, strict=True):
        await client.feedback(answer.id, label)
    assert (await client.certify("team", 2)).rows == 60
    with pytest.raises(Conflict, match="no audit since its fit"):
        await client.certify("team", 3)


async def test_a_training_text_counts_in_audits_and_when_it_is_wrong_in_a_file(graph):
    client, (common, label) = graph.client, rows_about(*TEAMS)[0]
    rows = [*traffic(35), *[(common, label)] * 15, *swapped([(common, label)] * 15)]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(100)]
    await graph.fitted("team", *TEAMS, log=LOG, audit_rate=1, max_error=0.1)
    await audit(graph, rows)
    by_audits = await client.certify("team", 1)
    assert (by_audits.rows, by_audits.status) == (100, "failed")
    await graph.fitted("file", *TEAMS, max_error=0.1)
    by_file = await client.certify("file", 1, rows)
    assert (by_file.rows, by_file.left_out, by_file.status) == (85, 15, "failed")
    assert (await client.fit("file", features="encoder")).rows == 16


async def test_neither_the_training_file_nor_one_row_many_times_certifies(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, each=60, max_error=0.1)
    for change in (lambda t: t.replace(" ", "  ", 1), lambda t: f"“{t.title()}”?"):
        rows = [(change(text), label) for text, label in rows_about(*TEAMS, each=60)]
        with pytest.raises(Conflict, match="was fitted to all 120"):
            await client.certify("team", 1, rows)
    with pytest.raises(BadRequest, match="no row has one of the labels billing, login"):
        await client.certify("team", 1, [("a", "2024-01-02")])
    assert (await client.task("team")).test_rows == 0
    found = await client.certify("team", 1, traffic(1) * 45)
    assert (found.rows, found.left_out, found.status) == (2, 88, "failed")


async def test_a_label_that_the_task_lacks_is_an_error_and_is_listed(graph):
    await graph.fitted("team", *TEAMS, max_error=0.1)
    found = await graph.client.certify("team", 1, [*traffic(), (SURE, "biling")])
    assert (found.errors, found.unknown_labels) == (1, {"biling": 1})
    assert "the task lacks their label: biling" in found.message


async def test_gaps_in_the_audits_do_not_spoil_a_test_set(graph):
    await graph.fitted("team", *TEAMS, log=LOG, audit_rate=1, max_error=0.1)
    rows = traffic(20, seed=2)
    await graph.client.decide_batch([text for text, _ in rows], task="team")
    last = (await graph.client.review("team"))[-1]
    await graph.client.feedback(last.id, dict(rows)[last.state])
    found = await graph.client.certify("team", 1, traffic())
    assert (found.status, found.rows, found.skipped) == ("passed", 121, 1)


async def test_a_pushed_version_that_learnt_test_rows_is_not_certified_on_the_rest(graph):
    client = graph.client
    await certified(graph)
    await graph.fitted("elsewhere", *TEAMS)
    await client.add_rows("elsewhere", traffic()[:40])
    await client.fit("elsewhere", features="encoder")
    pushed = await client.upload("team", *await client.download("elsewhere", 2))
    assert "fitted to 40 held-out rows, which count as errors" in pushed.certificate.message
    assert (await client.upload("team", *await client.download("elsewhere", 1))).accepts


async def test_an_uploaded_version_must_answer_its_tasks_question(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS)
    await graph.fitted("other-options", "billing", "delivery")
    await graph.fitted("other-question", *TEAMS, question="Who pays?")
    for name, cause in [
        ("other-options", "in the options delivery, login"),
        ("other-question", "it answers the choice 'Who pays"),
    ]:
        with pytest.raises(Conflict, match=cause):
            await client.upload("team", *await client.download(name, 1))
    assert len((await client.task("team")).versions) == 1


async def test_promises_by_label_are_spelled_as_the_task_does_and_cover_only_their_answers(graph):
    client = graph.client
    await client.put_task("team", kind="noul", question="About a login?")

    def rows(each, seed):
        both = rows_about(*["billing"] * 19, "login", each=each, seed=seed)
        return [(text, label == "login") for text, label in both]

    await client.add_rows("team", rows(5, 0))
    version = await client.fit("team", features="encoder", promote=True)
    assert (version.constant_answer, version.constant_accuracy) == ("false", 0.95)
    trivial = await client.certify("team", 1, rows(40, 1), max_error=0.05)
    assert (trivial.threshold, 'min_recall: {"true": 0.8}' in trivial.message) == (None, True)
    for field, limits in [("min_recall", {"ture": 0.8}), ("max_error", {"true": 0.1, "Y": 0.2})]:
        with pytest.raises(BadRequest, match=f"{field}: ('ture' is not|names 'true' twice)"):
            await client.put_task("team", **{field: limits})
    task = await client.put_task("team", max_error=None, min_recall={"Yes": 0.8})
    assert task.min_recall == {"true": 0.8}
    await client.certify("team", 1)
    login = "password locked account"
    assert [await reason(graph, text) for text in (SURE, login)] == [None, "not_covered"]
    await client.certify("team", 1, max_error={"true": 0.2})
    assert [await reason(graph, text) for text in (SURE, login)] == [None, None]
    assert await reason(graph, login, thinking="on", think_budget=1) == "thinking"


async def test_a_report_names_the_labels_that_are_never_given(graph):
    await graph.client.put_task("mood", kind="score", question="How good?")
    await graph.client.add_rows("mood", [(t, 5 * (y == "login")) for t, y in traffic(8)])
    version = await graph.client.fit("mood", features="encoder")
    assert (version.never_given, version.constant_accuracy) == (["1", "2", "3", "4"], 0.5)


async def test_a_text_that_the_encoder_cannot_read_is_not_learnt_or_accepted(graph, monkeypatch):
    monkeypatch.setattr("bicameral.tasks.fitting.embedding_classifier._NGRAM_GAIN", 1e-9)
    client = graph.client
    await client.put_task("team", question="Which?", min_recall={"login": 0.5})
    await client.add_rows("team", [*rows_about(*TEAMS), ("👍", "billing")])
    version = await client.fit("team", features="encoder", promote=True)
    assert (version.rows, version.unreadable_rows) == (16, 1)
    assert (await client.certify("team", 1, [*traffic(), ("👎", "billing")])).thresholds[
        "billing"
    ] == 0
    assert (await client.decide("👎", task="team")).out_of_scope == 1
    assert await reason(graph, "👎") == "out_of_scope"


async def test_every_dialect_says_why_and_a_chat_abstains(graph):
    await certified(graph, abstain_label="unsure")

    async def chat(text, **fields):
        body = {"model": "task/team", "messages": [{"role": "user", "content": text}], **fields}
        return await graph.http.post("/v1/chat/completions", json=body)

    for text, content in ((SURE, "billing"), ("weather", "unsure")):
        assert (await chat(text)).json()["choices"][0]["message"]["content"] == content
        first = (await chat(text, stream=True)).text.split("\n\n")[0].removeprefix("data: ")
        assert json.loads(first)["choices"][0]["delta"]["content"] == content
    question = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)}
    body = {"state": "weather", "questions": {"q": question}}
    answer = (await graph.client.post("/v1/systemone", body))["answers"]["q"]
    assert (answer["accepted"], answer["not_accepted"]) == (False, "unsure")


async def test_rows_count_again_once_the_labels_that_refuted_them_are_corrected(stored):
    client = stored.client
    await certified(stored, log=LOG, audit_rate=1)
    slips = traffic(10, seed=2)
    await client.certify("team", 1, swapped(slips))
    assert await reason(stored) == "withdrawn"
    assert (await client.certify("team", 1, slips)).rows == 140

    rows = traffic(2, seed=3)
    answers = [await client.decide(text, task="team") for text, _ in rows]
    for labelled, passes in ((swapped(rows), False), (rows, True)):
        for answer, (_, label) in zip(answers, labelled, strict=True):
            await client.feedback(answer.id, label)
        assert await reason(stored) == "withdrawn"
        found = await client.certify("team", 1)
        assert (found.status == "passed", "140 test rows are stale" in found.message) == (
            passes,
            not passes,
        )
    assert (found.rows, await reason(stored)) == (144, None)


async def test_audits_of_the_version_before_stop_one_that_rests_on_the_same_rows(graph):
    await certified(graph, log=LOG, audit_rate=1)
    rows = swapped(traffic(10, seed=2))
    answers = await graph.client.decide_batch([text for text, _ in rows], task="team")
    await graph.client.fit("team", features="encoder", promote=True)
    for answer, (_, label) in zip(answers, rows, strict=True):
        await graph.client.feedback(answer.id, label)
    assert await reason(graph) == "withdrawn"


async def test_audits_from_before_a_fit_can_still_refute_its_version(graph):
    await graph.fitted("team", *TEAMS, each=100, log=LOG, audit_rate=1, max_error=0.1)
    await graph.client.add_test_rows("team", traffic(200))
    await audit(graph, swapped(traffic(10, seed=2)))
    refit = await graph.client.fit("team", features="encoder")
    assert (refit.accepts, "Older rows are left out" in refit.certificate.message) == (False, True)


async def test_new_test_rows_are_held_against_the_live_version_and_an_old_one_harms_none(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, max_error=0.1)
    vague = [(text, "billing") for text in ("weather", "music", "garden")]  # For a low threshold.
    await client.certify("team", 1, traffic() + vague)
    await graph.fitted("team", "delivery")
    await client.certify("team", 2, rows_about("delivery", each=15, seed=2))
    await client.certify("team", 1)
    assert not (await client.version("team", 1)).accepts
    refit = await client.fit("team", features="encoder", promote=True)
    assert refit.certificate.rows == 138
    await client.certify("team", 2, swapped(traffic(10, seed=3)))
    assert await reason(graph) == "withdrawn"


async def test_an_accepted_answer_does_not_become_the_none_label_by_accident(graph):
    await certified(graph)
    with pytest.raises(Conflict, match="accepts the answer 'login'"):
        await graph.client.put_task("team", none_label="Login")
