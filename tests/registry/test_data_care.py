"""Finding and correcting rows, undoing uploads, renaming labels, and deleting versions."""

import pytest

from bicameral.errors import BadRequest, Conflict, NotFound
from tests.support.commands import run
from tests.support.task_graph import TOPICS, eventually, rows_about

TEAMS = ("billing", "delivery", "login")
WRONG = (f"{TOPICS['billing']} Straße 100%", "login")


async def labels(graph, name="team"):
    return {row.state: row.label for row in await graph.client.rows(name)}


async def test_rows_are_searched_filtered_and_exported_and_a_wrong_key_is_refused(stored):
    client = stored.client
    await client.put_task("team", question="Which team?")
    await client.add_rows("team", [*rows_about(*TEAMS, each=900), WRONG])
    await client.fit("team", features="encoder")
    for asked in ({"q": "STRASSE  100%"}, {"label": "Login", "predicted": "billing"}):
        assert [(row.state, row.label) for row in await client.rows("team", **asked)] == [WRONG]
    assert await client.rows("team", q="%_") == []
    assert len(await client.rows("team", label="login")) == 901
    exported = await stored.http.get("/v1/tasks/team/rows?format=csv&q=straße")
    assert len(exported.text.splitlines()) == 2
    for path in ("rows?lable=login", "suspects?top=3", "review?n=1", "texts?label=login"):
        await stored.refusal("GET", f"/v1/tasks/team/{path}", 400)
    body = {"rows": [{"state": "a", "label": "login"}]}
    assert "state_column" in await stored.refusal(
        "POST", "/v1/tasks/team/rows?column=x", 400, json=body
    )


async def test_a_suspect_is_corrected_or_confirmed_and_then_stays_settled(stored):
    client, odd = stored.client, (f"{TOPICS['delivery']} odd", "billing")
    await client.put_task("team", question="Which team?")
    await client.add_rows("team", [*rows_about(*TEAMS, each=20), WRONG, odd, ("???", "login")])
    assert ((await client.suspects("team")).unjudged) == 63
    await client.fit("team", features="encoder")
    found = await client.suspects("team")
    by_text = {row.state: row for row in found.rows}
    assert {text: row.predicted for text, row in by_text.items()} == {
        WRONG[0]: "billing",
        odd[0]: "delivery",
    }
    assert found.rows == sorted(found.rows, key=lambda row: row.label_probability)
    assert (await client.relabel("team", by_text[WRONG[0]].id, " BILLING")).label == "billing"
    await run(stored, "tasks", "relabel", "team", by_text[odd[0]].id, "billing")
    await client.fit("team", features="encoder")
    assert (await run(stored, "tasks", "suspects", "team"))[0]["rows"] == []
    with pytest.raises(NotFound):
        await client.relabel("team", 999, "billing")
    await client.put_task("team", options=list(TEAMS))
    with pytest.raises(BadRequest, match="not exactly one of the options"):
        await client.relabel("team", by_text[odd[0]].id, "sales")


async def test_several_labels_are_filtered_suspected_and_renamed_one_by_one(graph):
    client = graph.client
    await client.put_task("team", question="Which?", kind="multilabel")
    rows = [(text, [label]) for text, label in rows_about(*TEAMS, each=20)]
    await client.add_rows("team", [*rows, (WRONG[0], ["login", "delivery"])])
    await client.fit("team", features="encoder", promote=True)
    (first, *_) = (await client.suspects("team")).rows
    assert (first.state, first.predicted) == (WRONG[0], ["billing"])
    assert len(await client.rows("team", label="login")) == 21
    assert (await client.rename_label("team", "login", "delivery")).rows == 21
    assert (await labels(graph))[WRONG[0]] == ["delivery"]
    assert (await client.relabel("team", first.id, [])).label == []


async def test_a_missing_label_is_the_first_cluster_and_neighbours_explain_an_answer(graph):
    await graph.fitted("team", *TEAMS, each=15)
    with pytest.raises(Conflict, match="no unlabelled texts"):
        await graph.client.clusters("team")
    pool = dict(rows_about(*TEAMS, "other", each=30, seed=1))
    await graph.client.add_texts("team", [*pool, "???"])
    first, *_ = (await run(graph, "tasks", "clusters", "team"))[0]["clusters"]
    assert ({pool[text] for text in first["examples"]}, 20 <= first["size"] <= 30) == (
        {"other"},
        True,
    )
    row = (await graph.client.rows("team"))[4]
    near = (await run(graph, "tasks", "explain", "team", row.state))[0]["neighbours"]
    assert (near[0]["id"], near[0]["similarity"]) == (row.id, pytest.approx(1))
    assert [one["label"] for one in near] == [row.label] * 5


async def test_an_upload_is_undone_but_for_what_was_set_again_since(stored):
    client = stored.client
    await client.put_task("team", question="Which team?")
    await client.add_rows("team", [("a", "x"), ("b", "x"), ("c", "x")])
    rows = [("a", "y"), ("b", "y"), ("c", "x"), ("d", "y"), ("e", "y"), ("f", "y")]
    second = await client.add_rows("team", rows)
    assert (await client.add_rows("team", rows)).import_id == second.import_id
    third = await client.add_rows("team", [("e", "y"), ("b", "z")])
    await client.relabel("team", (await client.rows("team", q="f"))[0].id, "x")
    await client.rename_label("team", "x", "w")
    done = await client.undo_import("team", second.import_id)
    assert (done.deleted, done.restored, done.kept) == (1, 1, 3)
    assert await labels(stored) == {"a": "w", "b": "z", "c": "w", "e": "y", "f": "w"}
    await run(stored, "tasks", "imports", "team", "--undo", third.import_id)
    assert await labels(stored) == dict.fromkeys("abcf", "w")
    with pytest.raises(NotFound):
        await client.undo_import("team", third.import_id)


async def test_an_undo_keeps_a_row_that_a_person_has_confirmed(graph):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    client, texts = graph.client, ("parcel one", "parcel two", "parcel three")
    added = await client.add_rows("team", [(text, "delivery") for text in texts])
    await client.relabel("team", (await client.rows("team", q=texts[0]))[0].id, "delivery")
    await client.feedback((await client.decide(texts[1], task="team")).id, "delivery")
    done = await client.undo_import("team", added.import_id)
    assert (done.deleted, done.kept) == (1, 2)


async def test_uploads_of_texts_and_of_test_rows_are_undone_too(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, audit_rate=1)
    await client.add_texts("team", ["one"])
    texts = await client.add_texts("team", ["one", "two"], sample=True)
    await client.certify("team", 1, rows_about(*TEAMS, each=20, seed=1), max_error=0.2)
    *_, tested = await client.imports("team")
    assert (tested.target, tested.added) == ("test_rows", 60)
    for number in (texts.import_id, tested.id):
        await client.undo_import("team", number)
    task = await client.task("team")
    assert (task.rows, task.texts, task.test_rows, task.accepts) == (24, 1, 0, True)
    assert [one.state for one in await client.review("team")] == ["one"]


async def test_a_task_remembers_its_columns_and_can_refuse_new_labels(graph, tmp_path):
    def file(*rows):
        lines = ["Subject,Body,Team,Label,Customer", *map(",".join, rows)]
        (path := tmp_path / "a.csv").write_text("\n".join(lines))
        return path

    await graph.client.put_task("team", question="Which team?")
    columns = {
        "state_column": ["subject", "body"],
        "label_column": "team",
        "subject_column": "customer",
    }
    await graph.client.add_rows("team", file(("Hi", "one", "billing", "red", "7")), **columns)
    added, _ = await run(graph, "tasks", "add", "team", file(("Oh", "two", "login", "blue", "8")))
    assert (added["new_labels"], added["import"]) == (["login"], 2)
    await graph.client.add_texts("team", file(("Ah", "three", "", "", "9")))
    rows = [*await graph.client.rows("team"), *await graph.client.texts("team")]
    assert [(row.state, row.subject) for row in rows] == [
        ("Hi\n\none", "7"),
        ("Oh\n\ntwo", "8"),
        ("Ah\n\nthree", "9"),
    ]
    with pytest.raises(Conflict, match=r"1 label that the task lacks: .*green"):
        await graph.client.add_rows(
            "team",
            file(("Eh", "four", "login", "green", "")),
            label_column="label",
            new_labels=False,
        )
    (export := tmp_path / "b.csv").write_bytes(
        (await graph.http.get("/v1/tasks/team/rows?format=csv")).content
    )
    assert (await graph.client.add_rows("team", export)).unchanged == 2
    await graph.client.fit("team", features="encoder", promote=True)
    assert (await run(graph, "decide", file(("Hi", "one", "", "", "7")), "--task", "team"))[0][
        "failed"
    ] == 0


@pytest.mark.parametrize(
    "budget", [{"max_error": 0.1}, {"max_error": {"login": 0.2}, "min_recall": {"login": 0.8}}]
)
async def test_after_a_rename_the_live_version_keeps_its_promise_and_the_next_has_the_name(
    stored, budget
):
    client, ask = stored.client, "password locked account"
    settings = {"log": {"days": 1}, "audit_rate": 1, "descriptions": {"login": "email code"}}
    await stored.fitted("team", *TEAMS, options=list(TEAMS), **settings)
    await client.certify("team", 1, rows_about(*TEAMS, each=60, seed=1), **budget)
    earlier = await client.decide(ask, task="team")
    await client.feedback(earlier.id, "login")
    done, _ = await run(stored, "tasks", "rename", "team", "LOGIN", "access")
    assert (done["rows"], done["test_rows"], done["decisions"], done["merged"]) == (9, 60, 1, False)
    task = await client.task("team")
    assert (task.options[2], task.descriptions, task.accepts) == (
        "access",
        {"access": "email code"},
        True,
    )
    assert task.min_recall == (budget.get("min_recall") and {"access": 0.8})

    texts = [text for text, _ in rows_about("login", each=40, seed=2)]
    for number, reply in enumerate(await client.decide_batch(texts, task="team")):
        assert reply.choice == "login"
        if not number:
            assert (await client.review("team"))[0].choice == "access"
        told = await client.feedback(reply.id, ["access", "login"][number % 2])
        assert (told.label, told.agreed) == ("access", True)
    await client.add_test_rows("team", rows_about("login", each=30, seed=3))
    assert {row.label for row in await client.test_rows("team")} == {
        "billing",
        "delivery",
        "access",
    }
    assert (await client.certify("team", 1)).errors == 0
    assert (await client.decide(ask, task="team")).accepted
    await client.fit("team", features="encoder", promote=True)
    reply = await client.decide(ask, task="team")
    assert (reply.choice, reply.accepted) == ("access", True)


async def test_merged_labels_are_both_right_and_a_name_that_is_used_again_is_not(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS)
    await client.certify("team", 1, rows_about(*TEAMS, each=40, seed=1), max_error=0.1)
    assert (await client.rename_label("team", "login", "Billing")).merged
    assert (await client.task("team")).rows_by_label == {"billing": 16, "delivery": 8}
    assert (await client.certify("team", 1)).errors == 0
    await client.add_rows("team", [("a new meaning", "login")])
    await client.add_test_rows("team", rows_about("login", each=40, seed=2))
    assert not (await client.task("team")).accepts


async def test_no_rename_turns_an_accepted_answer_into_the_none_label(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, none_label="none")
    await client.certify("team", 1, rows_about(*TEAMS, each=40, seed=1), max_error=0.1)
    await client.rename_label("team", "login", "junk")
    with pytest.raises(Conflict, match="accepts the answer 'junk'"):
        await client.put_task("team", none_label="junk")
    with pytest.raises(Conflict, match="accepts the answer 'junk'"):
        await client.rename_label("team", "junk", "None")


async def test_a_rename_that_cannot_work_changes_nothing(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, min_recall={"login": 0.5})
    await client.put_task("yes", question="Is it?", kind="noul")
    for name, old, new, error in [
        ("team", "sales", "x", NotFound),
        ("team", "login", "login", BadRequest),
        ("team", "login", " ", BadRequest),
        ("team", "login", "billing", Conflict),
        ("team", "billing", "login", Conflict),
        ("yes", "true", "x", BadRequest),
    ]:
        with pytest.raises(error):
            await client.rename_label(name, old, new)
    graph.words.open.clear()
    await client.add_rows("team", [("new", "login")])
    await client.fit("team", features="encoder", wait=False)
    with pytest.raises(Conflict, match="being fitted"):
        await client.rename_label("team", "login", "x")
    assert (await client.task("team")).options == list(TEAMS)


async def test_versions_are_deleted_and_pruned_and_no_number_is_used_again(stored):
    client = stored.client

    async def numbers():
        return [one.version for one in (await client.task("team")).versions]

    await stored.fitted("team", *TEAMS, keep_versions=2)
    for promote in (True, False, False, False):
        await client.fit("team", features="encoder", promote=promote)
    assert await numbers() == [1, 2, 4, 5]
    with pytest.raises(Conflict, match="is live"):
        await client.delete_version("team", 2)
    for number in (5, 1):
        await run(stored, "tasks", "delete-version", "team", number)
        for call in (
            client.promote("team", number),
            client.decide("a", task="team", task_version=number),
            client.delete_version("team", number),
        ):
            with pytest.raises(NotFound):
                await call
    assert (await client.task("team")).previous is None

    stored.words.open.clear()
    await client.add_rows("team", [("new", "login")])
    assert (await client.fit("team", features="encoder", wait=False)).version == 6
    await client.delete_version("team", 6)

    async def has_ended():
        return (await client.jobs("team"))[-1].status == "cancelled"

    await eventually(has_ended)
    assert await numbers() == [2, 4]
    with pytest.raises(BadRequest, match="keep_versions"):
        await client.put_task("team", keep_versions=0)


async def test_review_counts_all_that_wait(stored):
    await stored.fitted("team", *TEAMS, log={"days": 1}, audit_rate=0.3)
    texts = [text for text, _ in rows_about(*TEAMS, each=30, seed=1)]
    await stored.client.decide_batch(texts, task="team")
    await stored.client.add_texts("team", [*texts[:5], "one more"])
    first, every = [
        await stored.client.get("/v1/tasks/team/review", {"limit": n}) for n in (50, 999)
    ]
    assert (len(first["decisions"]), first["waiting"], len(every["decisions"])) == (50, 91, 91)
