"""`bicameral backup`, as a process of its own beside a registry that is writing."""

import asyncio
import itertools
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
import yaml

from bicameral.errors import BadFile
from bicameral.tasks.store.backup import back_up
from tests.support.manual import ROOT
from tests.support.task_graph import task_graph

UPLOAD = 20


async def run_backup(folder, *arguments, **env):
    args = {"models": [{"source": "m"}], "state_dir": "state"}
    config = {"applications": [{"import_path": "deployments.app:build", "args": args}]}
    (folder / "serve_config.yaml").write_text(yaml.safe_dump(config))
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-c", "from bicameral.cli.main import main; main()"],
        *["backup", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), **env},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_a_backup_under_load_fails_no_write_and_restores(graph, tmp_path):
    client, uploads, done = graph.client, [], asyncio.Event()
    await graph.fitted("team", "billing", "login")
    await client.put_task("team", log={"days": 1})
    await client.put_task("busy", question="Which?")
    expected = await client.decide("refund", task="team")

    async def write():
        """Not through the client, which would try a failed write again."""
        for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            rows = [{"state": f"{turn} {i}", "label": "a"} for i in range(UPLOAD)]
            decided = await graph.http.post("/v1/decide", json={"task": "team", "state": "card"})
            label = {"id": decided.json()["id"], "skip": True}
            (await graph.http.post("/v1/feedback", json=label)).raise_for_status()
            (await graph.http.post("/v1/tasks/busy/rows", json={"rows": rows})).raise_for_status()
            uploads.append(turn)

    async with asyncio.TaskGroup() as group:
        group.create_task(write())
        first = await run_backup(tmp_path, "copy.db")
        before = len(uploads)
        second = await run_backup(tmp_path, "copy.db", "--force")
        done.set()
    assert (first[0], second[0]) == (0, 0), (first, second)
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600
    assert {one.name for one in tmp_path.iterdir()} == {"copy.db", "serve_config.yaml", "state"}

    (tmp_path / "restored/state").mkdir(parents=True)
    shutil.copy(tmp_path / "copy.db", tmp_path / "restored/state/tasks.db")
    async with task_graph(tmp_path / "restored") as restored:
        answer = await restored.client.decide("refund", task="team")
        assert answer.probabilities == expected.probabilities
        whole, part = divmod((await restored.client.task("busy")).rows, UPLOAD)
        assert (0 < before <= whole <= len(uploads), part) == (True, 0)
        assert (await restored.client.add_rows("busy", [("new", "a")])).added == 1


async def test_a_write_outwaits_a_copy_that_takes_longer_than_sqlites_default(graph, tmp_path):
    await graph.client.put_task("t", question="Which?")
    with closing(sqlite3.connect(tmp_path / "state/tasks.db")) as copying:
        copying.execute("BEGIN")
        copying.execute("SELECT * FROM tasks").fetchall()
        write = asyncio.create_task(graph.http.put("/v1/tasks/t", json={"question": "New?"}))
        await asyncio.sleep(6)
    assert (await write).status_code == 200


async def test_what_cannot_be_backed_up_is_refused_and_changes_nothing(graph, tmp_path):
    database, target = tmp_path / "state/tasks.db", tmp_path / "copy.db"
    with pytest.raises(BadFile, match="there is no task database"):
        back_up(database, target)
    await graph.fitted("team", "billing", "login")
    target.write_text("earlier")
    with pytest.raises(BadFile, match="exists; give another name, or --force"):
        back_up(database, target)
    with pytest.raises(BadFile, match="the database itself"):
        back_up(database, database, overwrite=True)
    with pytest.raises(BadFile, match="No such file"):
        back_up(database, tmp_path / "absent/copy.db")
    damaged, data = tmp_path / "damaged.db", database.read_bytes()
    damaged.write_bytes(data[:8192] + bytes(len(data) - 8192))
    with pytest.raises(BadFile, match=r"damaged:|malformed"):
        back_up(damaged, target, overwrite=True)
    assert target.read_text() == "earlier"
    assert {one.name for one in tmp_path.iterdir()} == {"copy.db", "damaged.db", "state"}


async def test_for_postgresql_it_names_pg_dump_and_not_the_password(tmp_path):
    url = "postgresql://user:secret@localhost/tasks"
    code, said = await run_backup(tmp_path, "copy.db", BICAMERAL_DATABASE_URL=url)
    assert (code, "pg_dump" in said, "secret" in said) == (1, True, False)
