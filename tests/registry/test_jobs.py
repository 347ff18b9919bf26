"""Fits and certifications as jobs: their records, their order, cancelling, and leases."""

import asyncio
import threading
from unittest.mock import patch

import pytest

from bicameral.client.asynchronous import FitFailed
from bicameral.errors import Conflict, NotFound, Unavailable
from tests.support.task_graph import eventually, rows_about, task_graph

TEAMS = ("billing", "login")
TRAFFIC = rows_about(*TEAMS, each=30, seed=1)


async def blocked_fit(graph, name="team"):
    """A fit that waits for the encoder, until `words.open` is set."""
    await graph.fitted(name, *TEAMS, max_error=0.1)
    await graph.client.add_rows(name, rows_about("delivery"))
    graph.words.open.clear()
    version = await graph.client.fit(name, features="encoder", wait=False)
    await reaches(graph, version.job, "Encoding rows", name)
    return version


async def reaches(graph, job, stage_or_status, name="team"):
    async def has():
        found = (one for one in await graph.client.jobs(name) if one.id == job)
        return any(stage_or_status in (one.stage, one.status) for one in found)

    await eventually(has)


async def test_identical_waiting_fits_merge_and_the_last_is_live(stored):
    client = stored.client
    await blocked_fit(stored)
    same = [await client.fit("team", promote=True, wait=False) for _ in range(100)]
    assert {(one.version, one.job) for one in same} == {(3, 3)}
    await client.put_task("team", question="Whose?")
    changed = await client.fit("team", promote=True, wait=False)
    assert [job.status for job in await client.jobs("team")] == [
        "done",
        "running",
        *["waiting"] * 2,
    ]
    stored.words.open.set()
    await reaches(stored, changed.job, "done")
    assert ((await client.task("team")).live, (await client.version("team", 4)).question) == (
        4,
        "Whose?",
    )


async def test_one_task_cannot_fill_the_queue_for_another(graph):
    await graph.fitted("other", *TEAMS)
    await blocked_fit(graph)
    for index in range(7):
        await graph.client.fit("team", promote=bool(index % 2), wait=False)
    with pytest.raises(Unavailable, match="team has its limit of 8 fit jobs") as refusal:
        await graph.client.fit("team", promote=True, wait=False)
    assert refusal.value.status == 429
    assert (await graph.client.fit("other", features="encoder")).status == "ready"


async def test_busy_fits_hold_up_no_certification_and_stop_with_their_task(graph):
    await graph.fitted("small", *TEAMS, max_error=0.1)
    began, ended = threading.Semaphore(0), threading.Semaphore(0)

    def endless(*arguments):
        began.release()
        try:
            while True:
                arguments[-1]("Fitting", 0)
                threading.Event().wait(0.01)
        finally:
            ended.release()

    names = ("first", "second", "third")
    with patch("bicameral.tasks.fitting.encoder_fit._fit", endless):
        for name in names:
            await graph.client.put_task(name, question="Which?")
            await graph.client.add_rows(name, rows_about(*TEAMS))
            await graph.client.fit(name, features="encoder", wait=False)
            assert await asyncio.to_thread(began.acquire, timeout=60)
    assert (await graph.client.certify("small", 1, TRAFFIC)).status == "passed"
    assert (await graph.client.fit("small", features="encoder")).accepts
    for name in names:
        await graph.client.delete_task(name)
        assert await asyncio.to_thread(ended.acquire, timeout=60)


async def test_a_cancelled_fit_fails_its_version_and_the_next_goes_on(stored):
    client = stored.client
    first = await blocked_fit(stored)
    second = asyncio.create_task(client.fit("team", features="encoder", promote=True))
    await reaches(stored, first.job + 1, "waiting")
    for _ in range(2):
        assert (await client.cancel("team", first.job + 1)).status == "cancelled"
    with pytest.raises(FitFailed, match="version 3 of team failed: it was cancelled"):
        await second
    await client.cancel("team", first.job)
    stored.words.open.set()
    assert (await client.fit("team", features="encoder")).version == 4
    assert [one.status for one in (await client.task("team")).versions[1:3]] == ["failed"] * 2
    with pytest.raises(Conflict, match="already ended as done"):
        await client.cancel("team", 1)
    with pytest.raises(NotFound, match="no job 99"):
        await client.cancel("team", 99)


async def test_a_certification_is_a_job_that_can_be_left_or_cancelled(graph):
    client = graph.client
    await graph.fitted("team", *TEAMS, max_error=0.1)
    graph.words.open.clear()
    waiting = asyncio.create_task(client.certify("team", 1, TRAFFIC))
    await reaches(graph, 2, "Encoding rows")
    assert (await client.cancel("team", 2)).kind == "certify"
    with pytest.raises(Conflict, match="job 2 was cancelled"):
        await waiting
    assert ((await client.task("team")).test_rows, (await client.version("team", 1)).status) == (
        0,
        "ready",
    )

    rows = [{"state": text, "label": label} for text, label in TRAFFIC]
    reply = await graph.http.post(
        "/v1/tasks/team/versions/1/certify?wait=false", json={"rows": rows}
    )
    assert reply.status_code == 202
    graph.words.open.set()
    await reaches(graph, reply.json()["id"], "done")
    assert (await client.task("team")).accepts


async def test_another_registry_leaves_a_leased_job_alone_and_can_cancel_it(database, tmp_path):
    async with task_graph(tmp_path, database) as first:
        version = await blocked_fit(first)
        async with task_graph(tmp_path, database) as second:
            await reaches(second, version.job, "Encoding rows")
            await second.registry._refresh()
            assert (await second.client.version("team", 2)).status == "fitting"
            (job,) = first.registry._jobs._running.values()
            await second.client.cancel("team", version.job)
            with pytest.raises(Conflict, match="was cancelled"):
                await job.result()


async def freeze(graph):
    for loop in graph.registry._loops:
        loop.cancel()
    with patch("bicameral.tasks.registry.jobs.LEASE_SECONDS", 0):
        await graph.registry._refresh()
    (job,) = graph.registry._jobs._running.values()
    return job


async def test_a_fit_is_taken_over_once_its_registry_stops_renewing_the_lease(database, tmp_path):
    async with task_graph(tmp_path, database) as frozen:
        version = await blocked_fit(frozen)
        job = await freeze(frozen)
        async with task_graph(tmp_path, database) as second:
            await reaches(second, version.job, "done")
            frozen.words.open.set()
            await asyncio.wait([job.future])
            assert (await second.client.version("team", 2)).status == "ready"
            await reaches(second, version.job, "done")


async def test_a_certification_fails_once_its_registry_stops_renewing_the_lease(database, tmp_path):
    async with task_graph(tmp_path, database) as frozen:
        await frozen.fitted("team", *TEAMS, max_error=0.1)
        frozen.words.open.clear()
        rows = [{"state": text, "label": label} for text, label in TRAFFIC]
        await frozen.http.post("/v1/tasks/team/versions/1/certify?wait=false", json={"rows": rows})
        await reaches(frozen, 2, "Encoding rows")
        await freeze(frozen)
        async with task_graph(tmp_path, database) as second:
            await reaches(second, 2, "failed")
            assert "cut off" in (await second.client.jobs("team"))[1].error
        frozen.words.open.set()


async def test_a_fit_is_not_promoted_over_a_newer_one_of_another_registry(database, tmp_path):
    async with task_graph(tmp_path, database) as first:
        await first.fitted("team", *TEAMS)
        await first.client.add_rows("team", rows_about("delivery"))
        first.words.open.clear()
        version = await first.client.fit("team", features="encoder", promote=True, wait=False)
        await reaches(first, version.job, "Encoding rows")
        async with task_graph(tmp_path, database) as second:
            await second.client.fit("team", features="encoder", promote=True)
            first.words.open.set()
            await reaches(second, version.job, "done")
            assert (await second.client.task("team")).live == 3
            assert "newer" in (await second.client.version("team", 2)).promotion.reason


async def test_a_fit_that_was_cancelled_elsewhere_cannot_make_its_version_live(database, tmp_path):
    async with task_graph(tmp_path, database) as first:
        await first.fitted("team", *TEAMS)
        await first.client.add_rows("team", rows_about("delivery"))
        first.words.open.clear()
        version = await first.client.fit("team", features="encoder", promote=True, wait=False)
        await reaches(first, version.job, "Encoding rows")
        for loop in first.registry._loops:  # So that it does not learn of the cancellation.
            loop.cancel()
        (job,) = first.registry._jobs._running.values()
        async with task_graph(tmp_path, database) as second:
            await second.client.cancel("team", version.job)
            first.words.open.set()
            with pytest.raises(Conflict, match="was cancelled"):
                await job.result()
            assert (await second.client.task("team")).live == 1
