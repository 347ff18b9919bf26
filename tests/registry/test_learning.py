"""Certificates, the log, review and feedback, on SQLite and on PostgreSQL."""

import asyncio
import time
from unittest.mock import patch

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sklearn.metrics import roc_auc_score

from bicameral.config.environment import database_url
from bicameral.errors import BadRequest, Conflict, NotFound
from bicameral.model.identity import Identity
from bicameral.tasks.log import new_id
from bicameral.tasks.store.database import Database
from bicameral.tasks.text import text_key
from tests.support.task_graph import eventually, rows_about, task_graph

TEAMS = ("billing", "login")
LOG = {"days": 30}


def states(rows):
    return [text for text, _ in rows]


async def decide_all(graph, rows, **fields):
    return await graph.client.decide_batch(states(rows), task="team", **fields)


async def test_only_a_certified_version_accepts_and_the_rest_goes_to_system_2(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, none_label="other")
    assert (await client.decide("refund", task="team")).accepted is None
    traffic = rows_about(*TEAMS, "other", each=60, seed=1)
    with pytest.raises(Conflict, match="set its max_error"):
        await client.certify("team", 1, traffic)
    await client.put_task("team", max_error=0.05)
    assert {one.accepted for one in await decide_all(stored, traffic)} == {False}

    few = await client.certify("team", 1, rows_about(*TEAMS, each=22, seed=1))
    assert (few.threshold, few.coverage, "at least 55 rows" in few.message) == (None, 0, True)
    await client.delete_test_rows("team")
    found = await client.certify("team", 1, [*traffic, *rows_about(*TEAMS)])
    assert (found.rows, found.left_out, found.confidence) == (180, 16, 0.9)
    assert (await client.version("team", 1)).certificate == found
    answers = await decide_all(stored, traffic, thinking="auto", think_budget=1)
    accepted = [label for one, (_, label) in zip(answers, traffic, strict=True) if one.accepted]
    assert len(accepted) == round(found.coverage * 180) > 100
    assert accepted.count("other") == found.errors < 4
    assert all(one.thinking["used"] != one.accepted for one in answers)

    sure = next(text for one, (text, _) in zip(answers, traffic, strict=True) if one.accepted)
    for fields in ({"thinking": "on"}, {"thinking": "auto", "threshold": 1}):
        assert (await client.decide(sure, task="team", think_budget=1, **fields)).accepted is False
    stored.words.identity = Identity("second")
    assert (await client.decide(sure, task="team")).accepted is False
    with pytest.raises(Conflict, match="cannot be certified"):
        await client.certify("team", 1, traffic)
    stored.words.identity = Identity("first")
    await client.fit("team", features="encoder", promote=True)
    for version, max_error, expected in [(2, 0.05, True), (1, 0.01, False), (1, 0.1, True)]:
        await client.put_task("team", max_error=max_error, force=True)
        assert (await client.decide(sure, task="team", task_version=version)).accepted is expected


async def test_out_of_scope_needs_no_rows_and_improves_with_them(graph):
    await graph.fitted("team", *TEAMS, none_label="Other")

    # Those out of scope share a word with an option.
    def traffic(seed):
        return [
            (f"refund card {t}" if y == "other" else t, y)
            for t, y in rows_about(*TEAMS, "other", each=30, seed=seed)
        ]

    async def auroc():
        scores = [one.out_of_scope for one in await decide_all(graph, traffic(1))]
        assert 0 <= min(scores) < max(scores) <= 1
        return roc_auc_score([label == "other" for _, label in traffic(1)], scores)

    before = await auroc()
    await graph.client.add_rows("team", [row for row in traffic(2) if row[1] == "other"])
    version = await graph.client.fit("team", features="encoder", promote=True)
    assert (version.options, version.out_of_scope_rows, version.unused_rows) == (list(TEAMS), 30, 0)
    assert 0.7 < before < await auroc() > 0.99


async def test_feedback_works_at_once_from_another_router_and_becomes_a_row(stored):
    client, other = stored.client, stored.add_router()
    await stored.fitted("team", *TEAMS, none_label="other")
    unlogged = await client.decide("a private text", task="team")
    with pytest.raises(NotFound, match="keeps no log"):
        await client.feedback(unlogged.id, "login")
    await client.put_task("team", log=LOG)
    await client.decide("a test row", task="team", log_decision=False)
    answer = await client.decide("refund\0", task="team")
    reply = await other.client.feedback(answer.id, "Billing")
    assert (reply.label, reply.agreed, reply.repeated) == ("billing", True, False)
    assert (await other.client.feedback(answer.id, "billing")).repeated
    changed = await other.client.feedback(answer.id, "other")
    assert (changed.agreed, changed.previous_label) == (False, "billing")
    other.metrics.record_feedback.assert_called_once_with("team", 1, True)
    with pytest.raises(BadRequest, match="label: 'sales' is not one of"):
        await client.feedback(answer.id, "sales")
    with pytest.raises(Conflict, match="already has the label"):
        await client.skip(answer.id)
    assert [(row.state, row.label) for row in await client.rows("team")][16:] == [
        ("refund\0", "other")
    ]
    assert (await client.task("team")).logged == 1

    unknown = new_id(logged=True)
    with patch("bicameral.tasks.registry.decision_log.ARRIVAL_SECONDS", 0.05):
        for decision in ("nonsense", "\0", unknown):
            with pytest.raises(NotFound, match="has that id"):
                await client.feedback(decision, "login")
    later = patch("time.time", return_value=time.time() + 31 * 86_400)
    with later, pytest.raises(NotFound, match="expired"):
        await client.feedback(answer.id, "login")
    assert (await client.put_task("team", log=None)).logged == 0
    assert (await client.put_task("team", log=LOG)).logged == 0


async def test_review_has_audits_in_order_and_then_the_closest_calls_once(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, log=LOG, audit_rate=0)
    texts = [
        "refund invoice price",
        "refund password",
        "refund card locked",
        rows_about("login")[0][0],
    ]
    await client.add_rows("team", [(texts[3], "login")])
    answers = await client.decide_batch(texts * 2, task="team")
    await client.put_task("team", audit_rate=1)
    audits = [(await client.decide(f"audit {i}", task="team")).id for i in range(3)]
    waiting = await client.review("team")
    assert [one.id for one in waiting[:3]] == audits
    assert [one.state for one in waiting[3:]] == sorted(
        texts[:3], key=lambda t: answers[texts.index(t)].probability
    )
    await client.skip(audits[0])
    await client.feedback(waiting[3].id, "login")
    assert await client.review("team", 3) == [*waiting[1:3], waiting[4]]


async def test_only_audits_certify_a_skipped_one_is_an_error_and_fits_leave_them_out(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, log=LOG, audit_rate=0, max_error=0.2)
    corrected = rows_about(*TEAMS, seed=3)
    for answer, (_, label) in zip(await decide_all(stored, corrected), corrected, strict=True):
        await client.feedback(answer.id, label)
    with pytest.raises(Conflict, match="no audit since its fit has a label"):
        await client.certify("team", 1)

    await client.put_task("team", audit_rate=1)
    traffic = rows_about(*TEAMS, each=30, seed=1)
    await decide_all(stored, traffic)
    for index, waiting in enumerate(await client.review("team", 50)):
        if index == 20:
            await client.skip(waiting.id)
        elif index != 30:
            await client.feedback(waiting.id, dict(traffic)[waiting.state])
    found = await client.certify("team", 1)
    assert (found.rows, found.skipped, found.source) == (50, 2, "audits")
    version = await client.fit("team", features="encoder", promote=True)
    assert (version.rows, version.certifying_rows) == (32, 48)
    assert (await client.certify("team", 2)).left_out == 0
    await client.put_task("team", log=None)
    assert (await client.fit("team", features="encoder")).rows == 80


async def test_audits_that_were_left_when_a_fit_took_the_corrected_ones_do_not_certify(graph):
    await graph.fitted("team", *TEAMS, log=LOG, audit_rate=1, max_error=0.2)
    traffic = rows_about(*TEAMS, each=20, seed=1)
    answers = await decide_all(graph, traffic)
    await graph.client.feedback(answers[0].id, "login")
    await graph.client.fit("team", features="encoder")
    for answer, (_, label) in zip(answers[1:], traffic[1:], strict=True):
        await graph.client.feedback(answer.id, label)
    assert (await graph.client.certify("team", 1)).rows == 40
    with pytest.raises(Conflict, match="no audit since its fit"):
        await graph.client.certify("team", 2)


async def test_a_skipped_audit_counts_against_the_budget(graph):
    await graph.fitted("team", *TEAMS, log=LOG, audit_rate=1, max_error=0.1)
    traffic = rows_about(*TEAMS, each=20, seed=1)
    await decide_all(graph, traffic)
    waiting = await graph.client.review("team")
    for part, passes in ((waiting[1::2], False), (waiting[::2], True)):
        for one in part:
            await graph.client.feedback(one.id, dict(traffic)[one.state])
        assert ((await graph.client.certify("team", 1)).threshold is not None) == passes


async def test_a_fit_can_learn_from_system_2_until_a_person_says_otherwise(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS)
    with pytest.raises(BadRequest, match="use_model_labels: needs the task's log"):
        await client.fit("team", use_model_labels=True)
    await client.put_task("team", log=LOG, audit_rate=0)
    asked = rows_about("other", each=10, seed=1)
    answers = await decide_all(stored, asked, thinking="on", think_budget=1, debug=True)
    await client.decide("not thought about", task="team")
    confidences = sorted(max(one.thinking["system2"]) for one in answers)
    suggested = {one.state: one.suggestion for one in await client.review("team")}
    for one, (text, _) in zip(answers, asked, strict=True):
        assert suggested[text] == TEAMS[one.thinking["system2"][1] > one.thinking["system2"][0]]

    async def learnt(**fields):
        version = await client.fit("team", features="encoder", **fields)
        return version.model_labelled_rows, version.rows

    assert await learnt() == (0, 16)
    assert await learnt(use_model_labels=True, min_model_confidence=confidences[6]) == (4, 20)
    await client.feedback(answers[0].id, "login")
    assert await learnt(use_model_labels=True, min_model_confidence=0) == (9, 26)


async def test_drift_rises_with_other_traffic_and_with_audited_errors(graph):
    client = graph.client

    async def drift():
        await graph.routers[0].log.flush()
        return (await client.task("team")).drift

    await graph.fitted("team", *TEAMS, max_error=0.1)
    assert await drift() is None
    await client.certify("team", 1, rows_about(*TEAMS, each=100, seed=1))
    await decide_all(graph, rows_about(*TEAMS, each=200, seed=2))
    assert await drift() is False
    await decide_all(graph, rows_about("other", each=100, seed=3))
    assert await drift() is True

    await client.put_task("team", log=LOG, audit_rate=1)
    await client.certify("team", 1, rows_about(*TEAMS, each=100, seed=4), max_error=0.09)
    answers = await decide_all(graph, rows_about("billing", each=10, seed=5))
    await client.feedback(answers[-1].id, "login")  # The audits before it are still waiting.
    assert await drift() is False
    for answer in answers:
        await client.feedback(answer.id, "login")
    assert "accepted answers to audits were wrong" in (await client.task("team")).drift_reason


async def test_the_log_is_bounded_counts_what_it_drops_and_outlasts_the_registry(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, log=LOG)
    await stored.kill_registry()
    with patch("bicameral.tasks.log.MAX_BUFFERED", 5500):
        for _ in range(2):
            answers = await decide_all(stored, rows_about(*TEAMS, each=2, seed=1))
            await asyncio.sleep(0.1)
    assert {one.task for one in answers} == {"team"}
    await stored.refusal("POST", "/v1/feedback", 503, json={"id": answers[0].id, "label": "login"})
    await stored.start_registry()

    async def counts():
        task = await client.task("team")
        return task.logged == 5 and task.log_dropped

    await eventually(counts)
    assert (await counts(), stored.routers[0].metrics.record_dropped.call_count) == (3, 3)
    task = await client.put_task("team", log=LOG | {"max_decisions": 2})
    assert (task.logged, task.log_dropped) == (2, 6)


async def test_a_full_disk_fails_writes_clearly_and_no_decision(graph):
    await graph.fitted("team", *TEAMS, log=LOG)

    def allow(pages):
        return graph.registry._state.run(
            lambda db: db.exec_driver_sql(f"PRAGMA max_page_count = {pages}").all()
        )

    await allow(1)  # SQLite then fails as it does on a full disk.
    answer = await graph.client.decide("refund " * 5000, task="team")
    feedback = {"id": answer.id, "label": "billing"}
    assert "disk is full" in await graph.refusal("POST", "/v1/feedback", 503, json=feedback)
    assert (await graph.client.decide("refund", task="team")).choice == "billing"
    await allow(1 << 20)
    assert (await graph.client.feedback(answer.id, "billing")).agreed


async def test_a_database_of_the_second_format_keeps_what_still_holds(database, tmp_path):
    """Its certificate for a task with a dominant label is no promise, and is withdrawn."""
    async with task_graph(tmp_path / "new") as graph:
        await graph.fitted("even", *TEAMS)
        await graph.fitted("skewed", "billing", "billing", "billing", "login")
        files = [await graph.registry.get_files(name, 1) for name in ("even", "skewed")]
    audited, began = rows_about(*TEAMS, each=15, seed=1), time.time() - 100
    certificate = {"max_error": 0.2, "confidence": 0.9, "rows": 30, "left_out": 0, "skipped": 0}
    certificate |= {"threshold": 0.1, "coverage": 1, "errors": 0, "source": "audits"}
    certificate |= {"created": began + 50, "message": "As it was."}

    def second_format(db):
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "bicameral.tasks.store:migrations")
        command.upgrade(config, "2")
        (tables := sa.MetaData()).reflect(db)

        def insert(table, **values):
            db.execute(tables.tables[table].insert().values(**values))

        for task, (name, version) in enumerate(zip(("even", "skewed"), files, strict=True), 1):
            settings = {"question": "Which team?", "max_error": 0.2, "log": LOG}
            insert("tasks", name=name, settings=settings, live=1)
            stored = {"document": version.document, "weights": version.weights}
            stored |= {"digest": version.digest, "certificate": certificate, "was_live": True}
            stored |= {"certified_keys": b"".join(text_key(text) for text, _ in audited)}
            insert("versions", task_id=task, number=1, status="ready", created=began, **stored)
        for text, label in [*rows_about(*TEAMS), *audited]:
            insert("rows", task_id=1, text_key=text_key(text), state=text, label=label)
        for index, (text, label) in enumerate(audited):
            row = {"task_id": 1, "text_key": text_key(text), "state": text, "label": label}
            row |= {"choice": label, "probability": 1, "margin": 1, "out_of_scope": 0}
            insert(
                "decisions", id=str(index), version=1, created=began + 1 + index, audit=True, **row
            )

    (tmp_path / "state").mkdir()
    with patch.dict("os.environ", database):
        old = Database(tmp_path / "state", database_url())
    await old.run(second_format)
    await old.close()
    async with task_graph(tmp_path, database) as graph:
        even, skewed = [
            await graph.client.decide("refund card", task=n) for n in ("even", "skewed")
        ]
        assert (even.accepted, skewed.not_accepted) == (True, "withdrawn")
        assert (await graph.client.version("even", 1)).certificate.message == "As it was."
        refit = await graph.client.fit("even", features="encoder", promote=True)
        assert (refit.rows, refit.certifying_rows, refit.certificate.rows) == (16, 30, 30)
