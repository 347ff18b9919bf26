"""What is stored, on SQLite and on PostgreSQL."""

import asyncio
import json
from unittest.mock import patch

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from bicameral.errors import BadRequest, ConfigError, Conflict, NotFound, TooLarge
from bicameral.tasks.store import queries, row_queries, schema
from bicameral.tasks.store.database import Database
from tests.support.task_graph import eventually, rows_about, task_graph


def run(graph, work):
    return graph.registry._state.run(work)


def table_sizes(db):
    count = sa.select(sa.func.count())
    return {one.name: db.scalar(count.select_from(one)) for one in schema.metadata.sorted_tables}


async def test_nothing_is_written_until_there_is_a_task(stored, database, tmp_path):
    assert await stored.client.tasks() == []
    await stored.client.decide("a", kind="noul", question="So?")
    await stored.refusal(
        "POST", "/v1/tasks/a/rows", 404, json={"rows": [{"state": "a", "label": "b"}]}
    )
    await stored.refusal("PUT", "/v1/tasks/a", 400, json={})
    assert list(tmp_path.iterdir()) == []
    if database:
        assert await run(stored, lambda db: sa.inspect(db).get_table_names()) == []


async def test_the_migrations_make_the_schema(stored):
    await stored.client.put_task("a", question="Which?")
    differences = await run(
        stored, lambda db: compare_metadata(MigrationContext.configure(db), schema.metadata)
    )
    assert differences == []


async def test_a_database_from_a_newer_release_is_refused_untouched(stored, database, tmp_path):
    await stored.fitted("team", "billing", "login")
    await run(stored, lambda db: queries.begin_version(db, 1))
    await run(stored, lambda db: db.execute(sa.text("UPDATE alembic_version SET version_num='99'")))
    await stored.kill_registry()
    before = [file.read_bytes() for file in tmp_path.glob("state/*")]
    with pytest.raises(ConfigError, match="format 99, from a newer release"):
        await stored.start_registry()
    assert [file.read_bytes() for file in tmp_path.glob("state/*")] == before
    assert (tmp_path / "state/tasks.db").exists() == (not database)


async def test_rows_are_kept_exactly_and_a_retry_changes_nothing(stored):
    client = stored.client
    await client.put_task("t", question="Which?\0")
    texts = [
        "=1+1",
        "nul\0inside",
        "'); DROP TABLE rows; --",
        "two\nlines",
        "日本語 🙂",
        "x" * 100_000,
    ]
    rows = [(text, "Billing") for text in texts]
    assert (await client.add_rows("t", rows)).added == 6
    again = await client.add_rows("t", [*rows[1:], (" =1+1 ", "login"), ("new", " billing. ")])
    counts = {"added": 1, "relabelled": 1, "unchanged": 5, "truncated": None, "rows": 7}
    counts |= {"edited": 0, "merged": None, "repeated": 0, "conflicting_texts": 0, "conflicts": []}
    counts |= {"import": 2, "new_labels": ["login"]}
    assert again.model_dump() == counts | {"bad_rows": 0, "skipped_rows": [], "encoding": None}
    found = await client.rows("t")
    assert [(row.state, row.label) for row in found] == [
        ("=1+1", "login"),
        *rows[1:],
        ("new", "Billing"),
    ]
    task = await client.task("t")
    assert (task.options, task.question) == (["Billing", "login"], "Which?\0")
    assert (task.rows, task.rows_by_label) == (7, {"Billing": 6, "login": 1})

    page = await client.get("/v1/tasks/t/rows", {"limit": 4})
    last = await client.get("/v1/tasks/t/rows", {"limit": 3, "after": page["next"]})
    assert (page["rows"] + last["rows"], last["next"]) == (
        [row.model_dump() for row in found],
        None,
    )
    with patch("bicameral.api.routes.task_rows.MAX_PAGE", 2):
        exported = await stored.http.get("/v1/tasks/t/rows?format=jsonl")
    assert list(map(json.loads, exported.text.splitlines())) == page["rows"] + last["rows"]
    assert '"\'=1+1","login"' in (await stored.http.get("/v1/tasks/t/rows?format=csv")).text

    await client.delete_row("t", found[-1].id)
    with pytest.raises(NotFound):
        await client.delete_row("t", found[-1].id)
    await client.add_rows("t", [("newer", "login")])
    assert (await client.rows("t"))[-1].id > found[-1].id


async def test_an_upload_is_all_or_nothing(stored):
    client = stored.client
    await client.put_task("t", question="Which?", options=["a", "b"])
    await client.add_rows("t", [("first", "a")])
    with pytest.raises(BadRequest, match=r"rows\[2\]: the label 'c' is not"):
        await client.add_rows("t", [("first", "b"), ("second", "a"), ("third", "c")])
    with patch.object(row_queries, "MAX_ROWS", 2), pytest.raises(TooLarge, match="3 rows"):
        await client.add_rows("t", [("first", "b"), ("second", "a"), ("third", "a")])

    def fails_half_way(db):
        row_queries.add_rows(db, 1, {"second": "a"})
        raise OSError("No space left on device")

    with pytest.raises(Exception, match="cannot be used: No space left"):
        await run(stored, fails_half_way)
    assert [(row.state, row.label) for row in await client.rows("t")] == [("first", "a")]


async def test_all_of_it_outlives_a_restart(stored, database, tmp_path):
    await stored.fitted("team", "billing", "login")
    await stored.fitted("team", "delivery")
    await stored.client.promote("team", 1)

    async def everything(client):
        answers = [
            await client.decide("late parcel", task="team", task_version=n) for n in (None, 2)
        ]
        stated = [(one.task_version, one.options, one.probabilities) for one in answers]
        return (
            await client.tasks(),
            await client.rows("team"),
            await client.version("team", 2),
            stated,
        )

    before = await everything(stored.client)
    await stored.kill_registry()
    async with task_graph(tmp_path, database) as again:
        assert await everything(again.client) == before
    assert [answer[:2] for answer in before[-1]] == [
        (1, ["billing", "login"]),
        (2, ["billing", "delivery", "login"]),
    ]


async def test_a_refit_reads_only_new_rows_and_another_revision_reads_all(stored):
    await stored.fitted("team", "billing", "login")
    added = rows_about("login", each=2, seed=1)
    await stored.client.add_rows("team", added)
    stored.words.calls.clear()
    assert (await stored.client.fit("team", features="encoder")).rows == 18
    assert stored.words.calls == [sorted(text for text, _ in added)]
    stored.words.identity = type(stored.words.identity)("second")
    await stored.client.fit("team", features="encoder")
    assert len(stored.words.calls[-1]) == 18 + 2


async def test_a_fit_goes_on_in_the_next_registry(stored):
    await stored.fitted("team", "billing", "login")
    await stored.client.add_rows("team", rows_about("delivery"))
    stored.words.open.clear()
    assert (await stored.client.fit("team", promote=True, wait=False)).version == 2

    async def is_encoding():
        return (await stored.client.version("team", 2)).stage == "Encoding rows"

    await eventually(is_encoding)
    with pytest.raises(Conflict, match="is fitting, not ready"):
        await stored.client.promote("team", 2)
    await stored.kill_registry()
    stored.words.open.set()
    await stored.start_registry()

    async def is_live():
        return (await stored.client.task("team")).live == 2

    await eventually(is_live)
    assert (await stored.client.decide("late parcel", task="team")).choice == "delivery"


async def test_deleting_leaves_nothing_of_a_task_and_all_of_the_others(stored, tmp_path):
    await stored.fitted("kept", "billing", "login")
    await stored.client.put_task("gone", question="Which?")
    await stored.client.add_rows("gone", [("a private text", "delivery"), *rows_about("billing")])
    before = await run(stored, table_sizes)
    await stored.client.fit("gone", features="encoder", promote=True)
    await stored.client.delete_task("gone")
    after = await run(stored, table_sizes)
    # The features of the names go too, and cost little to compute again.
    assert after == before | {"tasks": 1, "imports": 1, "rows": 16, "features": 16}
    assert not any(b"a private text" in file.read_bytes() for file in tmp_path.glob("state/*"))
    await stored.refusal("POST", "/v1/decide", 404, json={"task": "gone", "state": "a"})
    assert (await stored.client.decide("refund", task="kept")).choice == "billing"


async def test_while_postgresql_is_down_tasks_answer_and_writes_get_503(postgres, tmp_path):
    async with task_graph(tmp_path, {"BICAMERAL_DATABASE_URL": postgres.new_database()}) as graph:
        await graph.fitted("team", "billing", "login")
        postgres.stop()
        try:
            assert (await graph.client.decide("refund", task="team")).choice == "billing"
            late = graph.add_router()
            assert (await late.client.decide("a", kind="noul", question="So?")).task is None
            said = await graph.refusal("PUT", "/v1/tasks/team", 503, json={"question": "New?"})
            assert ("the task database cannot be used" in said, "secret" in said) == (True, False)
        finally:
            postgres.start()
        assert (await graph.client.put_task("team", question="New?")).rows == 16
        assert (await late.client.decide("refund", task="team")).choice == "billing"


async def test_a_state_folder_that_cannot_be_written_gives_503_and_decisions_go_on(tmp_path):
    (tmp_path / "state").write_text("a file is in its place")
    async with task_graph(tmp_path) as graph:
        assert "state" in await graph.refusal("PUT", "/v1/tasks/a", 503, json={"question": "So?"})
        assert (await graph.client.decide("a", kind="noul", question="So?")).options[1] == "true"


def database_at(url, folder):
    return Database(folder, url.replace("postgresql:", "postgresql+psycopg:"))


async def test_servers_that_start_together_migrate_and_number_versions_in_turn(postgres, tmp_path):
    url = postgres.new_database()
    servers = [database_at(url, tmp_path) for _ in range(4)]
    await asyncio.gather(*(one.create() for one in servers))
    await servers[0].run(lambda db: db.execute(schema.tasks.insert().values(name="t", settings={})))
    begun = (one.run(queries.begin_version, 1) for one in servers * 10)
    assert sorted(await asyncio.gather(*begun)) == list(range(1, 41))
    prepared = sa.text("SELECT count(*) FROM pg_prepared_statements")
    assert await servers[0].run(lambda db: db.scalar(prepared)) == 0
    await asyncio.gather(*(one.close() for one in servers))


async def test_a_server_finds_the_first_task_that_another_has_made(postgres, tmp_path):
    shared = {"BICAMERAL_DATABASE_URL": postgres.new_database()}
    async with task_graph(tmp_path, shared) as idle, task_graph(tmp_path, shared) as busy:
        await busy.fitted("team", "billing", "login")

        async def answers():
            reply = await idle.http.post("/v1/decide", json={"task": "team", "state": "refund"})
            return reply.json().get("choice") == "billing"

        await eventually(answers)


async def test_a_start_waits_for_postgresql_but_not_for_ever(postgres, tmp_path):
    database = database_at(postgres.new_database(), tmp_path)
    await database.create()
    database.exists = False
    postgres.stop()
    try:
        with (
            patch("bicameral.tasks.store.database.START_SECONDS", 0),
            pytest.raises(ConfigError, match=r"BICAMERAL_DATABASE_URL: .* cannot be used"),
        ):
            await database.open()
        opening = asyncio.create_task(database.open())
        assert not (await asyncio.wait([opening], timeout=0.2))[0]
    finally:
        postgres.start()
    await opening
    assert database.exists
    await database.close()
