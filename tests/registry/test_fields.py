"""Fields that would be ignored although their sender counts on them, and a state's parts."""

from unittest.mock import patch

import pytest
from openai.types import DecisionCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from bicameral.api.dialects.native import BatchRequest
from bicameral.api.dialects.near_misses import near_miss
from bicameral.api.dialects.openai_decisions import DecisionsRequest
from bicameral.api.dialects.typesafe import SystemOneRequest
from bicameral.api.routes.task_chat import KNOWN_FIELDS
from bicameral.tasks.files import write_files
from tests.support.pure import RecordingReader
from tests.support.task_graph import rows_about, task_graph

NOUL = {"kind": "noul", "question": "So?", "state": "a"}
PREDICATE = {"type": "predicate", "instructions": "So?"}
BODIES = {
    "/v1/decide": NOUL,
    "/v1/decide/batch": NOUL | {"items": [{}]},
    "/v1/systemone": {"state": "a", "questions": {"q": {"type": "noul"}}},
    "/v1/decisions": {"input": "a", "questions": [PREDICATE]},
    "/v1/chat/completions": {"model": "task/team", "messages": [{"role": "user", "content": "a"}]},
}
EXTRAS = """id user metadata text label tags status stage mode date version source language name
    question_id taskId question_text example_id model_name request_id temperature seed""".split()


@pytest.mark.parametrize("path", BODIES)
async def test_a_near_miss_is_refused_and_other_unknown_fields_are_ignored(graph, path):
    await graph.fitted("team", "billing", "login")
    refused = await graph.http.post(path, json=BODIES[path] | {"task_verison": 1})
    assert refused.status_code == (422 if path == "/v1/systemone" else 400)
    assert "task_verison" in refused.text
    assert "did you mean task_version?" in refused.text
    answered = await graph.http.post(path, json=BODIES[path] | dict.fromkeys(EXTRAS, 1))
    assert (answered.status_code, "error" in answered.text) == (200, False)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("taskVersion", "task_version"),
        ("task-version", "task_version"),
        ("Task", "task"),
        ("taks", "task"),
        ("option", "options"),
        ("treshold", "threshold"),
        ("thinking_budget", "think_budget"),
        ("log_decisions", "log_decision"),
        ("stering", "steering"),
        ("no_wait", "nowait"),
    ],
)
async def test_an_items_near_miss_is_its_own_error(graph, name, meant):
    reply = await graph.http.post("/v1/decide/batch", json=NOUL | {"items": [{name: 1}, {}]})
    bad, good = reply.json()["results"]
    assert (bad["error"]["param"], good["kind"]) == (name, "noul")
    assert bad["error"]["message"].endswith(f"did you mean {meant}?")


def test_no_field_of_openais_sdk_is_a_near_miss():
    decisions, chat = DecisionCreateParams, CompletionCreateParamsStreaming
    for sdk, known in [
        (decisions, DecisionsRequest.known_fields()),
        (decisions.__annotations__.keys() - {"questions"}, BatchRequest.known_fields()),
        (decisions, SystemOneRequest.known_fields()),
        (chat, KNOWN_FIELDS),
    ]:
        names = getattr(sdk, "__annotations__", sdk)
        assert len(names) > 4
        assert [name for name in names if near_miss({name: 1}, known)] == []


@pytest.mark.parametrize(
    ("path", "question", "said"),
    [
        ("/v1/systemone", {"type": "noul", "instruction": "So?"}, "did you mean instructions?"),
        ("/v1/systemone", {"type": "noul", "criteria": {"True": "a"}}, "did you mean true?"),
        ("/v1/systemone", {"type": "noul", "options": ["a", "b"]}, "takes criteria instead"),
        ("/v1/decisions", PREDICATE | {"choices": [{"value": "a"}]}, "has no options"),
        ("/v1/decisions", PREDICATE | {"nmae": "a"}, "did you mean name?"),
    ],
)
async def test_a_questions_own_fields_are_checked(graph, path, question, said):
    questions = {"q": question} if path == "/v1/systemone" else [question]
    reply = await graph.http.post(path, json=BODIES[path] | {"questions": questions})
    assert (reply.is_client_error, said in reply.text) == (True, True)


@pytest.mark.parametrize(
    ("kind", "own"), [("noul", ["false", "true"]), ("score", ["0", "1", "2", "3", "4", "5"])]
)
async def test_only_its_own_options_go_with_a_score_or_a_noul(graph, kind, own):
    asked = NOUL | {"kind": kind}
    for options in (own, [], None):
        reply = await graph.http.post("/v1/decide", json=asked | {"options": options})
        assert reply.json()["options"] == own
    for options in (["low", "high"], own[::-1]):
        said = await graph.refusal("POST", "/v1/decide", 400, json=asked | {"options": options})
        assert f"a {kind} always has the options" in said


async def test_options_are_refused_when_a_task_supplies_the_kind(graph):
    await graph.client.put_task("t", kind="noul", question="So?")
    rows = [(text, str(label == "login").lower()) for text, label in rows_about("billing", "login")]
    await graph.client.add_rows("t", rows)
    await graph.client.fit("t", features="encoder", promote=True)
    asked = {"task": "t", "state": "a", "options": ["no", "yes"]}
    assert "always has" in await graph.refusal("POST", "/v1/decide", 400, json=asked)


async def test_a_version_reads_the_text_of_a_row_as_a_folder_and_as_a_stored_task(tmp_path):
    (folders := tmp_path / "tasks").mkdir()
    parts = [" refund", {"type": "text", "text": "please "}]
    async with task_graph(tmp_path) as graph:
        await graph.client.put_task("stored", question="Which team?")
        await graph.http.post(
            "/v1/tasks/stored/rows", json={"rows": [{"state": parts, "label": "billing"}]}
        )
        (row,) = await graph.client.rows("stored")
        await graph.client.add_rows("stored", rows_about("billing", "login"))
        await graph.client.fit("stored", features="model", promote=True)
        tasks = graph.routers[0].tasks
        live = (await tasks.catalog()).find("stored").live
        version = await tasks.version(live.digest)
        write_files(folders / "folder", version.document, version.weights)

    async with task_graph(tmp_path, model={"decide": {"tasks": folders}}) as graph:

        async def reads(task, state):
            read = RecordingReader.read
            with patch.object(RecordingReader, "read", autospec=True, side_effect=read) as spy:
                reply = await graph.http.post("/v1/decide", json={"task": task, "state": state})
            assert reply.json()["task"] == task
            return [call.args[1].prompt.ids for call in spy.call_args_list]

        fitted = await reads("stored", row.state)
        assert len(fitted) > 0
        assert await reads("folder", parts) == await reads("stored", parts) == fitted
