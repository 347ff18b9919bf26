"""Unlabelled texts: storing them, learning from them, review, samples and the teacher."""

import asyncio
import math

import numpy as np
import pytest
import sqlalchemy as sa

from bicameral.client.asynchronous import FitFailed
from bicameral.errors import BadRequest, Conflict, NotFound, TooLarge
from bicameral.tasks.store.schema import features
from tests.support.commands import run
from tests.support.oracle import EASY, HARDEST, TEAMS, Oracle, graded_rows
from tests.support.task_graph import TOPICS, eventually, rows_about, task_graph

TRAFFIC = rows_about(*TEAMS, each=100, seed=1)
NEW = rows_about(*TEAMS, each=60, seed=2)


def texts_of(rows):
    return [text for text, _ in rows]


async def begin(graph, rows=(), pool=TRAFFIC, sample=False, **settings):
    await graph.client.put_task("t", question="Which team?", options=TEAMS, **settings)
    if rows:
        await graph.client.add_rows("t", rows)
    return await graph.client.add_texts("t", texts_of(pool), sample=sample) if pool else None


def fit(graph, **fields):
    return graph.client.fit("t", **{"features": "encoder", "promote": True, **fields})


async def accuracy(graph, rows=NEW):
    replies = await graph.client.decide_batch(texts_of(rows), task="t", log_decision=False)
    return np.mean([r.choice == label for r, (_, label) in zip(replies, rows, strict=True)])


async def stored_features(graph):
    count = sa.select(sa.func.count()).select_from(features)
    return await graph.registry._state.run(lambda db: db.scalar(count))


async def test_texts_are_listed_exported_and_deleted_with_their_embeddings(stored, tmp_path):
    client = stored.client
    await begin(stored, pool=None)
    added = await client.add_texts("t", ["=1+1", " b ", "b", *texts_of(TRAFFIC)])
    assert (added.added, added.repeated, added.texts) == (302, 1, 302)
    first, second, *_ = await client.texts("t")
    assert (first.state, second.state, (await client.task("t")).texts) == ("=1+1", "b", 302)
    export = await stored.http.get("/v1/tasks/t/texts?format=csv")
    assert "'=1+1" in export.text
    (file := tmp_path / "texts.csv").write_bytes(export.content)
    assert (await client.add_texts("t", file)).added == 0

    await fit(stored)
    before = await stored_features(stored)
    assert await client.delete_texts("t", first.id) == 1
    assert before > await stored_features(stored) == 301
    with pytest.raises(NotFound):
        await client.delete_texts("t", first.id)
    assert (await client.delete_texts("t"), await stored_features(stored)) == (301, 0)


async def test_an_upload_of_texts_is_all_or_nothing(graph, monkeypatch):
    await begin(graph, pool=None)
    with pytest.raises(BadRequest, match=r"texts\[1\]: is empty"):
        await graph.client.add_texts("t", ["a", " "])
    with pytest.raises(BadRequest, match="have no labels"):
        await graph.client.add_texts("t", ["a"], label_column="label")
    monkeypatch.setattr("bicameral.tasks.store.text_queries.MAX_TEXTS", 2)
    with pytest.raises(TooLarge, match="3 texts, over the limit of 2"):
        await graph.client.add_texts("t", ["a", "b", "c"])
    assert (await graph.client.task("t")).texts == 0


@pytest.mark.parametrize("source", ["texts", "log"])
async def test_a_fit_with_no_rows_learns_from_the_pool_what_the_names_do_not_say(stored, source):
    one_word = {team: TOPICS[team].split()[0] for team in TEAMS}
    pool = TRAFFIC if source == "texts" else None
    await begin(stored, pool=pool, descriptions=one_word, log={"days": 1})
    assert (await fit(stored, use_pool=False)).pool is None
    alone = await accuracy(stored)
    if source == "log":
        await stored.client.decide_batch(texts_of(TRAFFIC) * 2, task="t")
        await stored.routers[0].log.flush()
    version = await fit(stored)
    assert (version.pool.used, version.pool.texts, version.calibrated) == (True, 300, False)
    assert alone + 0.1 < await accuracy(stored)
    await stored.client.put_task("t", log=None)
    assert await stored_features(stored) == 300 * (source == "texts")


async def test_a_pool_that_misleads_is_dropped(graph):
    draw = np.random.default_rng(0)

    def text(topic, *more):
        return " ".join([*TOPICS[topic].split(), *more, draw.bytes(16).hex()])

    # The pool falls into clusters by topic, and the labels cut across those.
    rows = [(text(topic, mood), mood) for topic in TEAMS for mood in ("glad", "cross") * 8]
    pool = [text(topic, mood) for topic in TEAMS for mood in ("glad",) * 200]
    await graph.client.put_task("t", question="Which mood?")
    await graph.client.add_rows("t", rows)
    await graph.client.add_texts("t", pool)
    with_pool, without = await fit(graph), await fit(graph, use_pool=False)
    assert with_pool.pool.used is False
    assert with_pool.held_out["log_loss"] == pytest.approx(without.held_out["log_loss"], abs=0.05)


async def test_the_pool_does_not_widen_what_is_in_scope(graph):
    strange = rows_about("other", each=100)
    await begin(graph, pool=[*TRAFFIC, *strange], descriptions={t: TOPICS[t] for t in TEAMS})
    versions = [await fit(graph, use_pool=False), await fit(graph)]
    assert versions[1].pool.used
    asked = [graph.client.decide(strange[0][0], task="t", task_version=n) for n in (1, 2)]
    without, with_pool = await asyncio.gather(*asked)
    assert with_pool.out_of_scope == without.out_of_scope > 0.5


async def test_test_rows_certify_only_a_fit_whose_pool_lacked_them(stored):
    client = stored.client
    await begin(stored, descriptions={team: TOPICS[team] for team in TEAMS})
    await fit(stored)
    shouted = [(text.upper() + "!", label) for text, label in TRAFFIC[:90]]
    first = await client.certify("t", 1, [*TRAFFIC[90:180], *shouted], max_error=0.1)
    assert (first.status, "180 rows count only if they are wrong" in first.message) == (
        "failed",
        True,
    )
    assert (await client.decide(TRAFFIC[0][0], task="t", debug=True)).fitted

    await client.delete_test_rows("t")
    await client.add_test_rows("t", TRAFFIC[:180])
    second = await fit(stored)
    assert (second.pool.texts, second.certificate.rows, second.accepts) == (120, 180, True)


async def test_review_needs_no_traffic_and_puts_the_closest_calls_first(stored):
    client = stored.client
    await begin(stored, pool=[*TRAFFIC, ("invoice refund parcel courier", None)])
    cold, other = await client.review("t", 2)
    assert (cold.source, cold.choice, cold.task_version) == ("pool", None, None)
    labels = dict(TRAFFIC)
    reply = await client.feedback(cold.id, labels[cold.state].upper())
    assert (reply.row_label, reply.agreed, reply.repeated) == (labels[cold.state], None, False)
    await client.skip(other.id)
    with pytest.raises(Conflict, match="already has the label"):
        await client.skip(cold.id)

    await client.add_rows("t", rows_about(*TEAMS))
    await client.add_test_rows("t", TRAFFIC[:100])
    await fit(stored)
    queue = await client.review("t", 1000)
    assert queue[0].state == "invoice refund parcel courier"
    served = await client.decide(queue[0].state, task="t")
    assert (queue[0].choice, queue[0].probability) == (
        served.choice,
        pytest.approx(served.probability),
    )
    assert {one.state for one in queue[1:]} == {*texts_of(TRAFFIC[100:])} - {
        cold.state,
        other.state,
    }


async def test_only_an_admin_labels_the_pool(tmp_path):
    keys = {"BICAMERAL_API_KEYS": "user", "BICAMERAL_ADMIN_KEYS": "admin"}
    async with task_graph(tmp_path, keys) as graph:
        graph.http.headers["authorization"] = "Bearer admin"
        await begin(graph)
        (item,) = await graph.client.review("t", 1)
        await fit(graph)
        assert (await graph.client.decide(item.state, task="t", debug=True)).fitted
        graph.http.headers["authorization"] = "Bearer user"
        assert not (await graph.client.decide(item.state, task="t", debug=True)).fitted
        await graph.refusal("POST", "/v1/feedback", 403, json={"id": item.id, "label": "login"})
        await graph.refusal("GET", "/v1/tasks/t/texts", 403)


async def label_audits(graph, audits):
    for one in audits:
        await graph.client.feedback(one.id, dict(TRAFFIC)[one.state])


async def test_a_samples_audits_are_random_held_out_and_certify(stored):
    client, by_label = stored.client, sorted(TRAFFIC, key=lambda row: row[1])
    added = await begin(stored, rows_about(*TEAMS), by_label, True, audit_rate=0.2, max_error=0.15)
    again = await client.add_texts("t", texts_of(by_label), sample=True)
    assert (added.audits, again.audits) == (60, 0)
    assert (await fit(stored)).pool.texts == 240
    audits = [one for one in await client.review("t", 200) if one.audit]
    assert {dict(TRAFFIC)[one.state] for one in audits[:15]} == set(TEAMS)

    await label_audits(stored, audits)
    certificate = await client.certify("t", 1)
    assert (certificate.status, certificate.rows, certificate.source) == ("passed", 60, "audits")
    refit = await fit(stored)
    assert (refit.certifying_rows, refit.accepts, (await client.task("t")).logged) == (60, True, 0)


async def test_a_samples_audit_that_is_passed_over_is_an_error(graph):
    await begin(graph, rows_about(*TEAMS), sample=True, audit_rate=0.3, max_error=0.15)
    await fit(graph)
    await label_audits(graph, (await graph.client.review("t", 180))[1:90:2])
    certificate = await graph.client.certify("t", 1)
    assert (certificate.status, certificate.skipped) == ("failed", 45)


async def test_a_samples_audits_withdraw_a_live_certificate_and_leave_room_for_the_logs(stored):
    client = stored.client
    await begin(stored, rows_about(*TEAMS), None, log={"days": 1}, audit_rate=1)
    await fit(stored)
    await client.certify("t", 1, NEW, max_error=0.1)
    await client.add_texts("t", texts_of(TRAFFIC), sample=True)
    logged = await client.decide(NEW[0][0], task="t")
    first, *sampled = await client.review("t", 60)
    assert (first.id, logged.accepted, len(sampled)) == (logged.id, True, 30)
    for one in sampled:
        await client.feedback(one.id, "login")

    async def is_withdrawn():
        return (await client.decide(NEW[0][0], task="t")).not_accepted == "withdrawn"

    await eventually(is_withdrawn)


async def test_a_sample_that_the_fit_had_already_does_not_certify_it(graph):
    descriptions = {team: TOPICS[team] for team in TEAMS}
    await begin(graph, descriptions=descriptions, audit_rate=0.2, max_error=0.15)
    await fit(graph)
    await graph.client.add_texts("t", texts_of(TRAFFIC), sample=True)
    await label_audits(graph, (await graph.client.review("t", 120))[:60])
    assert (await graph.client.certify("t", 1)).status == "failed"
    assert (await fit(graph)).accepts


async def test_a_teacher_labels_the_pool_and_the_encoder_answers(stored):
    client, stored.reader = stored.client, Oracle()
    pool = graded_rows(20, degrees=(EASY, EASY, HARDEST))
    await begin(stored, pool=pool)
    version = await fit(stored, features="auto", teacher={"max_texts": 150})
    taught = [text for text in await client.texts("t") if text.suggestion]
    sure = [text for text in taught if text.suggestion_probability >= 0.9]
    assert (version.teacher.texts, version.teacher.confident) == (len(taught), len(sure))
    assert len(taught) == 150 > len(sure) == version.model_labelled_rows
    assert all(text.suggestion == dict(pool)[text.state] for text in sure)
    assert (version.method, version.calibrated, version.held_out_by_model) == (
        "encoder",
        False,
        True,
    )
    assert (await client.task("t")).rows == 0

    asked = len(stored.reader.reads)
    assert await accuracy(stored) > 0.95
    assert (await fit(stored, teacher={"max_texts": 150})).model_labelled_rows == len(sure)
    assert (await fit(stored, use_model_labels=True)).model_labelled_rows == len(sure)
    assert (await fit(stored)).model_labelled_rows == 0
    assert len(stored.reader.reads) == asked

    await client.add_rows("t", [*rows_about(*TEAMS), (sure[0].state, sure[0].suggestion)])
    checked = await fit(stored, use_model_labels=True)
    assert (checked.held_out["rows"], checked.calibrated) == (25, True)
    assert checked.model_labelled_rows == len(sure) - 1


async def test_a_teacher_thinks_when_unsure_and_goes_on_after_a_restart(stored):
    client, stored.reader = stored.client, Oracle()
    await begin(stored, pool=graded_rows(10, degrees=(EASY, HARDEST)))
    stored.reader.thoughts_left = 10
    await fit(stored, teacher={"thinking": "auto", "think_budget": 40}, wait=False)

    async def is_waiting():
        return stored.reader.thoughts_left == 0 and (await client.jobs("t"))[-1].progress > 0.66

    await eventually(is_waiting)
    await stored.kill_registry()
    stored.reader.thoughts_left = math.inf
    await stored.start_registry()

    async def has_ended():
        return (await client.jobs("t"))[-1].ended

    await eventually(has_ended)
    assert (await client.version("t", 1)).teacher.confident == 60
    assert len(stored.reader.generations) == 30


async def test_a_teacher_that_cannot_work_is_refused(graph):
    await begin(graph, pool=None)
    with pytest.raises(BadRequest, match="nothing to label"):
        await fit(graph, teacher={})
    await graph.client.add_texts("t", texts_of(TRAFFIC[:20]))
    for fields, problem in [
        ({"teacher": {"model": "other"}}, "no model is named"),
        ({"teacher": {"think_budget": 5}}, "needs thinking"),
        ({"teacher": {}, "use_pool": False}, "use_pool"),
    ]:
        with pytest.raises(BadRequest, match=problem):
            await fit(graph, **fields)
    graph.reader = Oracle()
    with pytest.raises(FitFailed, match="sure of 0 texts"):
        await fit(graph, teacher={})


async def test_the_commands_carry_the_pool(graph, tmp_path):
    (rows := tmp_path / "t.csv").write_text("text,label\n" + "\n".join(map(",".join, NEW[:30])))
    (texts := tmp_path / "pool.csv").write_text("text\n" + "\n".join(texts_of(TRAFFIC)))
    flags = "--question=Which?", "--features=encoder", "--texts", texts
    fitted, _ = await run(graph, "fit", rows, *flags)
    assert fitted["texts"]["added"] == fitted["pool"]["texts"] == 300
    (lines := tmp_path / "more.txt").write_text("one, two\nthree\n")
    added, _ = await run(graph, "tasks", "texts", "t", lines, "--no-header", "--state-column=1")
    assert added["texts"] == 302
    await run(graph, "tasks", "pull", "t", "--out", tmp_path / "copy")
    await run(graph, "tasks", "push", tmp_path / "copy")
    assert (await run(graph, "tasks", "texts", "copy"))[0]["rows"][-2]["state"] == "one, two"
    assert (await run(graph, "tasks", "texts", "copy", "--delete-all"))[0] == {"deleted": 302}


@pytest.mark.parametrize(
    ("file", "texts"),
    [
        ('```csv\ntext\none\n"two\n```\nlines"\n```\n', ["one", "two\n```\nlines"]),
        ("text\none\n```\n", ["one", "```"]),
    ],
)
async def test_a_code_fence_round_a_file_is_not_one_of_its_texts(graph, file, texts):
    await graph.client.put_task("t", question="Which?")
    (await graph.http.post("/v1/tasks/t/texts", content=file)).raise_for_status()
    assert [one.state for one in await graph.client.texts("t")] == texts
