"""After an erasure or a deletion, the text is nowhere, and nothing brings it back."""

import asyncio
import json
import subprocess
from pathlib import Path
from shutil import which

import numpy as np
import pytest

from bicameral.errors import BadRequest, Conflict, NotFound
from bicameral.tasks.classifiers.ngrams import count_ngrams
from bicameral.tasks.log import LogBatch
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.text import text_key
from bicameral.tasks.version import TaskVersion
from tests.registry.test_stages import ROWS, staged
from tests.support.commands import run
from tests.support.task_graph import eventually, rows_about, task_graph

TEAMS = ("billing", "delivery", "login")
SECRET, WHO = "invoice refund for Quenby Xylander", "customer-4711"
ROW = {"state": SECRET, "label": "billing", "subject": WHO}


async def everywhere(graph):
    """The text is a row that a version has learnt, a test row, a pooled text and in the log."""
    client = graph.client
    await client.put_task("team", question="Which team?", log={"days": 1})
    await client.add_rows("team", [*rows_about(*TEAMS, each=200), ROW])
    await client.fit("team", features="encoder", promote=True)
    await client.add_test_rows("team", [ROW, *rows_about(*TEAMS, seed=1)])
    await client.add_texts("team", [SECRET, "parcel box"])
    decision = await client.decide(SECRET, task="team", debug=True)
    await graph.routers[0].log.flush()
    assert decision.fitted
    assert decision.out_of_scope < 1e-5
    return decision


async def stored_bytes(graph, database):
    """SQLite's files, or a dump of PostgreSQL with its binary columns decoded."""
    if not database:
        return b"".join(file.read_bytes() for file in graph.config.state_dir.iterdir())
    program = which("pg_dump") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"))
    command = [program, database["BICAMERAL_DATABASE_URL"]]
    dump = (await asyncio.to_thread(subprocess.check_output, command)).replace(b"\t", b"\n")
    cells = (cell for cell in dump.split(b"\n") if cell.startswith(b"\\\\x"))
    return dump + b"".join(bytes.fromhex(cell[3:].decode()) for cell in cells)


async def traces(graph, database, text=SECRET):
    vector = (await graph.words.encode([text])).vectors[0].tobytes()
    wanted = {
        "text": b"Xylander",
        "subject": WHO.encode(),
        "key": text_key(text),
        "vector": vector[:64],
    }
    stored = await stored_bytes(graph, database)
    return {name for name, trace in wanted.items() if trace in stored}


async def files_of(graph, number=1):
    task, weights = await graph.client.download("team", number)
    (version := TaskVersion(json.dumps(task), weights)).check()
    return version


@pytest.mark.parametrize("way", ["subject", "contains", "row"])
async def test_the_text_is_in_no_table_version_or_byte_and_cannot_come_back(stored, database, way):
    client, decision = stored.client, await everywhere(stored)
    assert await traces(stored, database) == {"text", "subject", "key", "vector"}
    before = await client.decide("parcel late", task="team", log_decision=False)
    if way == "row":
        await client.delete_row("team", (await client.rows("team", q="xylander"))[0].id)
    else:
        asked = {way: WHO if way == "subject" else "quenby  XYLANDER"}
        rehearsed = await client.erase(**asked, dry_run=True)
        assert len(await traces(stored, database)) == 4
        done = await client.erase(**asked)
        assert done == rehearsed.model_copy(update={"dry_run": False})
        assert (done.rows, done.test_rows, done.texts, done.decisions) == (1, 1, 1, 1)
        assert [dict(one) for one in done.versions] == [
            {"task": "team", "version": 1, "live": True}
        ]
    assert await traces(stored, database) == set()
    after = await client.decide(SECRET, task="team", debug=True, explain=True, log_decision=False)
    assert (after.fitted, after.out_of_scope > 0.05) == (False, True)
    assert SECRET not in [one.state for one in after.neighbours]
    other = await client.decide("parcel late", task="team", log_decision=False)
    assert (other.probabilities, other.out_of_scope) == (before.probabilities, before.out_of_scope)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(NotFound):  # noqa: PT012
        patch.setattr("bicameral.tasks.registry.decision_log.ARRIVAL_SECONDS", 0)
        await client.feedback(decision.id, "billing")
    task = await client.task("team")
    assert (task.rows, task.test_rows, task.texts, task.logged) == (600, 24, 1, 0)
    assert await traces(stored, database) == set()


async def test_deleting_a_task_or_its_log_leaves_nothing_either(stored, database):
    await everywhere(stored)
    await stored.client.delete_task("team")
    assert await traces(stored, database) == set()
    await stored.fitted("team", *TEAMS, log={"days": 1})
    texts = [SECRET, *(text for text, _ in rows_about(*TEAMS, each=30, seed=3))]
    await stored.client.decide_batch(texts, task="team", subject=WHO)
    await stored.routers[0].log.flush()
    await stored.client.fit("team", features="encoder")
    assert len(await traces(stored, database)) == 4
    await stored.client.put_task("team", log=None)
    assert await traces(stored, database) == set()
    assert not (await files_of(stored, 2)).had_in_pool(SECRET)


async def test_a_subject_follows_its_text_into_a_row_an_export_and_another_task(graph, tmp_path):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    for subject in (WHO, 17):
        decision = await graph.client.decide(SECRET, task="team", subject=subject)
    await graph.client.feedback(decision.id, "billing")
    await graph.client.put_task("team", log=None)
    (file := tmp_path / "a.csv").write_text("text,label,Customer\nbox of Xylander,delivery,17.0\n")
    await graph.client.add_test_rows("team", file, subject_column="customer")
    await graph.client.add_texts("team", [{"state": "about Xylander", "subject": WHO}])
    await run(graph, "tasks", "pull", "team", "--out", tmp_path / "pulled")
    await graph.client.delete_task("team")
    await run(graph, "tasks", "push", tmp_path / "pulled", "--name", "copy")
    assert (await graph.client.rows("copy", q="Quenby"))[0].subject == ["17", WHO]
    assert (await graph.client.test_rows("copy"))[0].subject == "17.0"
    done, _ = await run(graph, "erase", "--subject", WHO, "--yes")
    assert (done["rows"], done["test_rows"], done["texts"]) == (1, 0, 1)


async def test_a_decision_that_another_router_has_not_sent_yet_is_not_logged(graph):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    other, sent = graph.add_router(), LogBatch()
    other.log._send = lambda batch: asyncio.sleep(0, sent.entries.extend(batch.entries))
    await other.client.decide(SECRET, task="team", subject=WHO)
    await other.client.decide("parcel box", task="team")
    await other.log.flush()
    await graph.client.erase(subject=WHO)
    await other.registry(Registry.log, sent)
    assert [one.state for one in await graph.client.review("team")] == ["parcel box"]


async def test_a_fit_or_a_certification_that_had_read_the_text_does_not_store_it(graph):
    await graph.fitted("team", *TEAMS, max_error=0.2)
    await graph.client.add_rows("team", [ROW])
    graph.words.open.clear()
    await graph.client.fit("team", features="encoder", wait=False)
    tested = [*rows_about(*TEAMS, each=20, seed=1), ("Xylander again", "login")]
    certifying = asyncio.create_task(graph.client.certify("team", 1, tested))
    await eventually(
        lambda: asyncio.sleep(0, sum("Xylander" in str(c) for c in graph.words.calls) == 2)
    )
    await graph.client.erase(contains="Xylander")
    graph.words.open.set()
    with pytest.raises(Conflict, match="cancelled"):
        await certifying

    async def is_ready():
        return (await graph.client.version("team", 2)).status == "ready"

    await eventually(is_ready)
    assert await traces(graph, {}) == set()


async def test_n_grams_that_only_the_text_had_go_and_shared_ones_stay(graph):
    rows = [("☂☃ ☂", "cold"), ("☃☂☃", "cold"), ("☀☀ ★", "warm"), ("★☀★", "warm"), ("☃ ♞♛♜", "cold")]
    await graph.client.put_task("team", question="Which?")
    await graph.client.add_rows("team", rows)
    await graph.client.fit("team", features="encoder", promote=True)
    own, shared = (set(count_ngrams(text)[0].tolist()) for text in ("♞♛♜", "☃"))
    assert own <= set((before := await files_of(graph)).tensors["ngram_hashes"].tolist())
    await graph.client.erase(contains="♞♛♜")
    left = set((after := await files_of(graph)).tensors["ngram_hashes"].tolist())
    assert (own & left, bool(shared & left)) == (set(), True)
    assert len(after.tensors["in_scope"]) == len(before.tensors["in_scope"]) - 1
    assert (await graph.client.decide("☃☃", task="team")).choice == "cold"


async def test_a_stage_no_longer_shows_the_text_even_if_no_table_had_it(graph):
    await staged(graph, ["encoder", "model"], [*ROWS, (SECRET, "billing")])
    files = await graph.client.download("team", 1)
    await graph.client.delete_task("team")
    await graph.client.upload("team", *files, promote=True)
    before = (await files_of(graph)).task.stages.examples
    assert (await graph.client.erase(contains="Xylander")).distinct_texts == 1
    after = await files_of(graph)
    assert after.task.stages.examples == [one for one in before if one[0] != SECRET] != before
    vectors = (await graph.words.encode([text for text, _ in after.task.stages.examples])).vectors
    np.testing.assert_allclose(after.tensors["examples"], vectors, atol=1e-6)
    assert await traces(graph, {}) == set()


async def test_a_prompt_of_the_first_format_loses_its_example(graph):
    examples = {"examples": [[SECRET, 0], ["hello", 1]], "bias": [9, 0], "temperature": 1}
    asked = {"method": "examples", "prompt": "chat", "readout": "letters", "strategy": "single"}
    task = {"version": 1, "model": "m", "kind": "choice", "question": "Q?", "options": ["a", "b"]}
    await graph.client.upload("team", task | {"answerer": asked | examples}, b"", promote=True)
    await graph.client.erase(contains="Xylander")
    assert (await files_of(graph)).classifier.shown_texts == ["hello"]
    assert (await graph.client.decide("hi", task="team")).options == ["a", "b"]
    assert "text" not in await traces(graph, {}, SECRET)


async def test_a_few_deletions_keep_the_certificate_and_many_make_it_be_earned_again(graph):
    await graph.fitted("team", *TEAMS, each=10)
    first = await graph.client.certify(
        "team", 1, rows_about(*TEAMS, each=60, seed=1), max_error=0.1
    )
    for row in (await graph.client.rows("team"))[:5]:
        await graph.client.delete_row("team", row.id)
    assert (await graph.client.version("team", 1)).certificates[0].created == first.created
    assert (await graph.client.decide("parcel courier late", task="team")).accepted
    await graph.client.delete_row("team", (await graph.client.rows("team"))[0].id)

    async def is_certified_again():
        found = (await graph.client.version("team", 1)).certificates
        return [one.status for one in found] == ["withdrawn", "passed"]

    await eventually(is_certified_again)


async def test_losing_a_row_that_fits_no_option_voids_the_certificate(graph):
    client = graph.client
    await client.put_task("team", question="Which team?", none_label="other")
    await client.add_rows("team", [*rows_about(*TEAMS, each=20), *rows_about("other", each=1)])
    await client.fit("team", features="encoder", promote=True)
    await client.certify("team", 1, rows_about(*TEAMS, each=60, seed=1), max_error=0.1)
    await client.delete_row("team", (await client.rows("team", label="other"))[0].id)
    assert (await client.version("team", 1)).certificates[0].status == "withdrawn"


async def test_an_undone_row_leaves_its_version_even_while_the_log_has_it(graph):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    added = await graph.client.add_rows("team", [ROW])
    await graph.client.fit("team", features="encoder", promote=True)
    await graph.client.decide(SECRET, task="team")
    await graph.routers[0].log.flush()
    await graph.client.undo_import("team", added.import_id)
    after = await graph.client.decide(SECRET, task="team", debug=True)
    assert (after.fitted, after.out_of_scope > 0.05) == (False, True)


async def test_a_test_row_that_only_shares_an_erased_texts_mark_is_no_error(graph, monkeypatch):
    await graph.fitted("team", *TEAMS)
    tested = rows_about(*TEAMS, each=40, seed=1)
    await graph.client.add_test_rows("team", tested)
    await graph.client.fit("team", features="encoder")
    monkeypatch.setattr(TaskVersion, "had_erased", lambda _, text: text in dict(tested[:20]))
    found = await graph.client.certify("team", 2, max_error=0.1)
    assert (found.status, found.rows, found.errors) == ("passed", 100, 0)


async def test_after_a_rename_only_the_wrong_erased_audits_are_errors(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, log={"days": 1}, audit_rate=1, max_error=0.3)
    for number, (text, label) in enumerate(rows_about(*TEAMS, each=30, seed=1)):
        is_login = label == "login"
        decision = await client.decide(f"{text} gone" if is_login else text, task="team")
        await client.feedback(decision.id, "billing" if is_login and number % 5 == 0 else label)
    before = await client.certify("team", 1)
    await client.rename_label("team", "login", "access")
    await client.erase(contains="gone")
    await client.fit("team", features="encoder")
    labels = {one.label: one for one in (await client.version("team", 2)).certificate.labels}
    assert labels["access"].given == labels["billing"].missed == before.errors > 0


async def test_rows_that_were_taken_out_of_a_version_cannot_certify_it(graph):
    await graph.fitted("team", *TEAMS)
    mistake = rows_about(*TEAMS, each=40, seed=1)
    added = await graph.client.add_rows("team", mistake)
    await graph.client.fit("team", features="encoder")
    await graph.client.undo_import("team", added.import_id)
    assert (await graph.client.certify("team", 2, mistake, max_error=0.1)).status == "failed"
    assert (await graph.client.certify("team", 1)).status == "passed"


async def test_deleting_the_rows_of_wrong_audits_does_not_flatter_the_version(stored):
    client = stored.client
    await stored.fitted("team", *TEAMS, log={"days": 1}, audit_rate=1, max_error=0.1)
    traffic = rows_about(*TEAMS, each=40, seed=1)
    for number, (text, label) in enumerate(traffic):
        decision = await client.decide(f"{text} {'right' if number % 4 else 'wrong'}", task="team")
        await client.feedback(decision.id, label if number % 4 else TEAMS[TEAMS.index(label) - 1])
    await client.erase(contains="wrong")
    assert (await client.task("team")).logged == 90
    found = await client.certify("team", 1)
    assert (found.status, found.rows) == ("failed", 120)
    assert (await client.fit("team", features="encoder")).status == "ready"


async def test_nothing_goes_unless_all_of_it_can(graph):
    await everywhere(graph)
    graph.words.encode, working = None, graph.words.encode
    with pytest.raises(TypeError):
        await graph.client.erase(subject=WHO)
    graph.words.encode = working
    assert len(await graph.client.rows("team", q="Xylander")) == 1
    for asked in ({}, {"subject": WHO, "contains": "abc"}, {"contains": " a "}, {"subject": " "}):
        with pytest.raises(BadRequest):
            await graph.client.erase(**asked)


async def test_erasing_and_explaining_need_an_admin(tmp_path):
    keys = {"BICAMERAL_API_KEYS": "plain", "BICAMERAL_ADMIN_KEYS": "admin"}
    requests = {
        "/v1/erase": {"subject": WHO},
        "/v1/decide": {"task": "t", "state": "a", "explain": True},
    }
    async with task_graph(tmp_path, keys) as graph:
        graph.http.headers["authorization"] = "Bearer admin"
        await graph.fitted("t", *TEAMS)
        for path, body in requests.items():
            assert (await graph.http.post(path, json=body)).status_code == 200
            await graph.refusal(
                "POST", path, 403, json=body, headers={"authorization": "Bearer plain"}
            )
    async with task_graph(tmp_path) as graph:
        for path, body in requests.items():
            await graph.refusal("POST", path, 403, json=body, headers={"host": "other.example"})


async def test_space_comes_back_also_on_a_full_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", tmp_path]
    if (await asyncio.to_thread(subprocess.run, mount, capture_output=True)).returncode:
        pytest.skip("it needs the right to mount a small disk")
    try:
        async with task_graph(tmp_path) as graph:
            await graph.fitted("team", *TEAMS, each=600)
            await graph.client.fit("team", features="encoder")
            file, state = graph.config.state_dir / "tasks.db", graph.registry._state
            for delete in (
                graph.client.delete_version("team", 2),
                graph.client.delete_task("team"),
            ):
                await state.database.set_space_aside()
                with (
                    pytest.raises(OSError, match="No space"),
                    (tmp_path / "other").open("ab") as other,
                ):
                    other.write(bytes(12 << 20))
                await graph.refusal("POST", "/v1/tasks/team/texts", 503, json={"texts": ["a"]})
                size = file.stat().st_size
                await delete
                assert file.stat().st_size < size - 300_000
            assert await graph.client.tasks() == []
    finally:
        await asyncio.to_thread(subprocess.run, ["umount", "--lazy", tmp_path], check=True)
