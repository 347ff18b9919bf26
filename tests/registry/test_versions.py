"""Fits, promotions, and what every Router answers meanwhile."""

import asyncio
import base64
import json
from unittest.mock import patch

import numpy as np
import pytest

from bicameral.client.asynchronous import FitFailed
from bicameral.errors import BadRequest, Conflict, NotFound
from bicameral.model.identity import Identity
from bicameral.tasks.cache import _size
from bicameral.tasks.files import write_files
from tests.support.task_graph import TOPICS, eventually, rows_about, task_graph
from tests.support.tasks import MOOD_TASK


async def test_a_task_answers_from_names_and_descriptions_and_is_calibrated_once_it_has_rows(graph):
    client, described = graph.client, {key: TOPICS[key] for key in ("billing", "login")}
    await client.put_task("team", question="Which?", descriptions=described)
    with pytest.raises(Conflict, match="no live version"):
        await client.decide("refund", task="team")
    assert (await client.fit("team", promote=True)).held_out is None
    answer = await client.decide("refund", task="team")
    assert (answer.choice, answer.calibrated, answer.task_version) == ("billing", False, 1)

    await client.add_rows("team", rows_about("billing", "login"))
    version = await client.fit("team", promote=True)
    assert (version.calibrated, version.held_out["rows"], version.revision) == (True, 16, "first")
    assert version.held_out["labels"][1] == {
        "label": "login",
        "rows": 8,
        "precision": 1,
        "recall": 1,
    }
    assert (await client.decide("refund", task="team")).calibrated

    await client.add_rows("team", rows_about("delivery", each=2))
    assert (await client.decide("late parcel", task="team")).options == ["billing", "login"]
    await client.fit("team", promote=True)
    answer = await client.decide("late parcel courier", task="team")
    assert (answer.choice, answer.calibrated) == ("delivery", False)


async def test_settings_change_one_by_one_and_rows_of_no_option_are_counted(graph):
    await graph.fitted("team", "billing", "login", "delivery", descriptions={"login": "password"})
    task = await graph.client.put_task("team", options=["login", "billing"])
    assert (task.question, task.descriptions, task.rows) == (
        "Which team?",
        {"login": "password"},
        24,
    )
    assert len((await graph.client.decide("a", task="team")).options) == 3
    version = await graph.client.fit("team", features="encoder")
    assert (version.options, version.rows, version.unused_rows) == (["login", "billing"], 16, 8)
    assert (version.live, version.promotion) == (False, None)
    assert len((await graph.client.put_task("team", options=None)).options) == 3


async def test_a_promotion_is_answered_only_when_every_router_has_it(graph):
    await graph.fitted("team", "billing", "login")
    slow = graph.add_router()
    await graph.fitted("team", "delivery")
    for restart, number in ((False, 1), (True, 2)):
        async with slow.paused:
            if restart:
                await graph.kill_registry()
                await graph.start_registry()
            promoting = asyncio.create_task(graph.client.promote("team", number))
            await asyncio.sleep(0.2)
            assert not promoting.done()
            assert (await slow.client.decide("a", task="team")).task_version != number
        await promoting
        assert (await slow.client.decide("a", task="team")).task_version == number


async def test_a_router_that_never_confirms_makes_the_promotion_say_so(graph):
    await graph.fitted("team", "billing", "login")
    frozen = graph.add_router()
    await graph.fitted("team", "delivery")
    async with frozen.paused:
        with patch.multiple(
            "bicameral.tasks.registry.publisher", CONFIRM_SECONDS=0, _RECOUNT_SECONDS=0
        ):
            said = await graph.refusal("PUT", "/v1/tasks/team/live", 503, json={"version": 1})
    assert "saved, but a Router has not confirmed" in said


async def test_a_decision_needs_neither_the_registry_nor_the_language_model(graph):
    await graph.fitted("team", "billing", "login")
    late = graph.add_router()
    await late.tasks.catalog()
    await graph.kill_registry()
    assert (await late.client.decide("refund", task="team")).choice == "billing"
    question = {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"login": None, "billing": None},
    }
    reply = await late.client.post(
        "/v1/systemone", {"state": "refund", "questions": {"q": question}}
    )
    assert (reply["answers"]["q"]["choice"], reply["x_task_version"]) == ("billing", {"q": 1})
    assert graph.model_calls == 0
    await graph.refusal("PUT", "/v1/tasks/team/live", 503, json={"version": 1})


async def test_versions_are_fetched_once_and_again_only_after_they_were_evicted(graph):
    for _ in range(2):
        await graph.fitted("team", "billing", "login")
    await graph.fitted("team", "billing", "login")
    one_version = _size(await graph.registry.get_files("team", 1))
    for bound, fetches in ((1 << 20, 2), (1.5 * one_version, 4)):
        with patch("bicameral.tasks.cache.MAX_BYTES", bound):
            router = graph.add_router()
        await router.tasks.catalog()
        graph.registry_calls.clear()
        for number in (1, 2, 3, 1, 2, 3):
            answer = await router.client.decide("a", task="team", task_version=number)
            assert answer.task_version == number
        assert graph.registry_calls.count("fetch") == fetches
    with pytest.raises(NotFound, match="no version 4"):
        await graph.client.decide("a", task="team", task_version=4)


async def test_a_version_whose_encoder_has_changed_says_so(graph, tmp_path):
    await graph.fitted("team", "billing", "login")
    graph.words.identity = Identity("second")
    answer, version = (
        await graph.client.decide("a", task="team"),
        await graph.client.version("team", 1),
    )
    assert (answer.calibrated, version.calibrated) == (False, False)
    assert "first in float32, and the server now has revision second" in answer.task_warning
    assert version.warning == answer.task_warning
    await graph.kill_registry()
    for encoder in ({"source": "another"}, None):
        async with task_graph(tmp_path, encoder=encoder) as changed:
            with pytest.raises(Conflict, match="fitted to the encoder words"):
                await changed.client.decide("a", task="team")


async def test_if_better_compares_on_rows_that_neither_saw(graph):
    client = graph.client
    await graph.fitted("team", "billing", "login")
    same = await client.fit("team", features="encoder", promote="if_better")
    assert (same.live, "too few" in same.promotion.reason) == (False, True)

    await client.add_rows("team", rows_about("billing", "login", "delivery", each=12, seed=1))
    better = await client.fit("team", features="encoder", promote="if_better")
    assert (better.live, better.promotion.rows, better.rows) == (True, 18, 16 + 18)
    assert better.promotion.new["accuracy"] > better.promotion.live["accuracy"]

    # The rows that the live version learnt from get the wrong labels, and the new ones are right.
    swapped = {"billing": "login", "login": "billing"}
    first = rows_about("billing", "login")
    await client.add_rows("team", [(text, swapped[label]) for text, label in first])
    await client.add_rows("team", rows_about("billing", "login", each=8, seed=2))
    worse = await client.fit("team", features="encoder", promote="if_better")
    assert (worse.live, "it is not better: accuracy" in worse.promotion.reason) == (False, True)
    assert (await client.task("team")).live == better.version


async def test_auto_takes_the_model_only_if_it_is_clearly_better(graph):
    await graph.fitted("easy", "billing", "login")
    easy = await graph.client.fit("easy")
    assert (easy.features, graph.features.call_count) == ("encoder", 0)

    # The label is in a word's last letter, which this encoder cannot see and this model can.
    draw = np.random.default_rng(0)
    rows = [(f"{draw.bytes(8).hex()}{i % 2}", bool(i % 2)) for i in range(400)]
    await graph.client.put_task("hard", kind="noul", question="Odd?")
    await graph.client.add_rows("hard", rows)
    scorer = graph.routers[0]._scorer._scorer

    def features(prompt, start):
        odd = scorer.tokenizer.decode(prompt.ids).endswith("1\nAnswer:")
        return (draw.normal(size=4) + 2 * odd).tolist()

    graph.features.side_effect = features
    hard = await graph.client.fit("hard")
    assert (hard.method, hard.reason) == ("head", "the model was clearly better on held-out rows")
    assert (hard.trial["encoder"]["rows"], hard.rows, graph.features.call_count) == (300, 400, 400)

    # The encoder has learnt something of noisy labels, and the model nothing.
    noisy = [
        (t, "login" if i % 8 == 0 else y)
        for i, (t, y) in enumerate(rows_about("billing", "login", each=40))
    ]
    await graph.client.put_task("noisy", question="Which?")
    await graph.client.add_rows("noisy", noisy)
    graph.features.side_effect = lambda *_: draw.normal(size=4).tolist()
    kept = await graph.client.fit("noisy")
    assert (kept.method, "not clearly better" in kept.reason) == ("encoder", True)


async def test_with_no_rows_a_yes_or_no_is_the_models_own_answer(graph):
    await graph.client.put_task("odd", kind="noul", question="Odd?")
    with pytest.raises(FitFailed, match="needs rows or descriptions"):
        await graph.client.fit("odd", features="encoder")
    with pytest.raises(FitFailed, match="0 different rows"):
        await graph.client.fit("odd", features="model")
    await graph.client.fit("odd", promote=True)
    own = await graph.client.decide("7", kind="noul", question="Odd?", layout="question_first")
    answer = await graph.client.decide("7", task="odd")
    assert (answer.probabilities, answer.calibrated) == (pytest.approx(own.probabilities), False)


async def test_files_move_a_version_and_damaged_ones_are_refused(graph):
    await graph.fitted("team", "billing", "login")
    task, weights = await graph.client.download("team", 1)
    assert (await graph.client.upload("copy", task, weights, promote=True)).live
    answers = [await graph.client.decide("refund", task=name) for name in ("team", "copy")]
    assert answers[0].probabilities == answers[1].probabilities
    unchecked = task | {"weights_sha256": None}
    for document, file, cause in [
        (task, weights[:-1] + b"\1", "not the file that its task was saved with"),
        (unchecked, b"\x80\x04a pickle", "not a safetensors file"),
        (unchecked | {"options": ["a", "b", "c"]}, weights, "each of 3 options"),
        (task | {"version": 5}, weights, "task.version"),
    ]:
        with pytest.raises(BadRequest, match=cause):
            await graph.client.upload("copy", document, file)
    body = {"task": task | {"model": "other"}, "weights": base64.b64encode(weights).decode()}
    assert "encoder other" in await graph.refusal("POST", "/v1/tasks/new/files", 409, json=body)
    assert [len(task.versions) for task in await graph.client.tasks()] == [1, 1]


async def test_folders_are_followed_and_are_read_only(tmp_path):
    def write(name, options):
        answerer = MOOD_TASK["answerer"] | {"prompt": "chat", "bias": [30, 0]}
        fields = MOOD_TASK | {"model": "m", "options": options, "answerer": answerer}
        write_files(tmp_path / "tasks" / name, json.dumps(fields), b"")

    async def choice(name):
        reply = await graph.http.post("/v1/decide", json={"task": name, "state": "a"})
        return reply.json().get("choice")

    write("mood", ["happy", "sad"])
    async with task_graph(tmp_path, model={"decide": {"tasks": tmp_path / "tasks"}}) as graph:
        assert (await choice("mood"), await choice("later")) == ("happy", None)
        write("mood", ["sad", "happy"])
        write("later", ["calm", "angry"])
        await eventually(lambda: choice("later"))
        await asyncio.sleep(0.2)
        assert await choice("mood") == "sad"

        (tmp_path / "tasks/mood/task.json").write_text(json.dumps(MOOD_TASK)[:40])

        async def reported():
            return (await graph.client.task("mood")).error

        await eventually(reported)
        assert ("is not JSON" in await reported(), await choice("mood")) == (True, "sad")
        assert {task.source for task in await graph.client.tasks()} == {"folder"}
        assert (await graph.client.version("later", 1)).method == "examples"
        row = {"rows": [{"state": "a", "label": "sad"}]}
        for method, path, body in [
            ("PUT", "", {"question": "?"}),
            ("DELETE", "", None),
            ("POST", "/rows", row),
            ("DELETE", "/rows/1", None),
            ("POST", "/versions", {}),
            ("PUT", "/live", {"version": 1}),
        ]:
            assert "read-only" in await graph.refusal(
                method, f"/v1/tasks/mood{path}", 409, json=body
            )
        assert not (tmp_path / "state").exists()
