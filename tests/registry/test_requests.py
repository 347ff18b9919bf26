"""Decisions by task in each dialect, uploads, bad input, and who may call what."""

import asyncio
import gzip
import io
import json
import zipfile
from unittest.mock import patch

import openpyxl
import pytest

from bicameral.errors import BadRequest, NotFound
from tests.support.files import parquet
from tests.support.task_graph import task_graph
from tests.support.tasks import MOOD_TASK

ASKED = {"kind": "choice", "question": "Which team?"}
CSV = "Text;Label\r\nCafé charge;billing\r\n\r\nlocked out;login\r\n"
ROWS = [("Café charge", "billing"), ("locked out", "login")]


async def test_a_request_that_loses_its_task_is_told_why(graph):
    await graph.fitted("team", "billing", "login", descriptions={"login": "password"})
    for change, reason in [
        ({"options": ["billing", "login", "sales"]}, "the task has no option sales"),
        ({"options": ["billing", "billing"]}, "the request lacks the task's option login"),
        (
            {"options": ["billing", "login"], "readout": "names"},
            "readout: a task would not honour it",
        ),
    ]:
        answer = await graph.client.decide("refund", **ASKED, **change)
        assert (answer.task, answer.id, answer.calibrated) == (None, None, False)
        assert answer.task_skipped.model_dump() == {"task": "team", "reason": reason}
    with pytest.raises(BadRequest, match="no option sales"):
        await graph.client.decide("refund", task="team", options=["billing", "login", "sales"])
    assert (await graph.client.decide("a", kind="noul", question="Other?")).task_skipped is None

    def question(**criteria):
        return {"type": "choice", "instructions": "Which team?", "criteria": criteria}

    questions = {"same": question(login="password", billing=None)}
    questions["more"] = question(login=None, billing=None, sales=None)
    reply = await graph.client.post("/v1/systemone", {"state": "refund", "questions": questions})
    assert reply["x_task"] == {"same": "team", "more": None}
    assert reply["x_task_skipped"]["more"]["task"] == "team"
    by_name = await graph.client.decide("refund", task="team")
    assert list(reply["answers"]["same"]["probabilities"].values()) == by_name.probabilities[::-1]


async def test_a_batch_keeps_its_order_and_encodes_each_text_once(graph):
    await graph.fitted("two", "billing", "login")
    await graph.fitted("three", "billing", "login", "delivery")
    items = ["refund", {"state": "refund", "task": "three"}, " ", {"state": "a", "task": "none"}]
    items += [{"state": "password", "task": None, "kind": "noul", "question": "So?"}, "password"]
    graph.words.calls.clear()
    results = await graph.client.decide_batch(items, task="two")
    assert graph.words.calls == [["refund", "password"]]
    assert [(type(one), one.param) for one in results[2:4]] == [
        (BadRequest, "state"),
        (NotFound, "task"),
    ]
    for index in (0, 1, 4, 5):
        item = items[index] if isinstance(items[index], dict) else {"state": items[index]}
        alone = await graph.client.decide(**{"task": "two", **item})
        assert (results[index].probabilities, results[index].task) == (
            alone.probabilities,
            alone.task,
        )
    assert results[0].id != results[1].id
    reply = await graph.client.post(
        "/v1/decide/batch", {"task": "two", "items": [7, {"state": "a"}]}
    )
    assert ["error" in one for one in reply["results"]] == [True, False]


async def test_a_full_encoder_queue_refuses_another_large_request(graph):
    await graph.fitted("two", "billing", "login")
    graph.words.open.clear()
    items = [{"state": f"{i} {'x' * 600}"} for i in range(1024)]
    body = {"task": "two", "items": items}
    held = [asyncio.create_task(graph.client.post("/v1/decide/batch", body)) for _ in range(2)]
    while len(graph.words.calls) < 5:
        await asyncio.sleep(0.01)
    await graph.refusal("POST", "/v1/decide", 429, json={"task": "two", "state": "a" * 50_000})
    graph.words.open.set()
    assert not any(
        "error" in one for reply in await asyncio.gather(*held) for one in reply["results"]
    )


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [("text", "label"), *ROWS]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CSV.replace(";", "\t").encode(),
        "".join(f'{{"state": "{text}", "answer": "{label}"}}\n' for text, label in ROWS).encode(),
        workbook(),
        gzip.compress(CSV.encode()),
        json.dumps([{"text": text, "label": label} for text, label in ROWS]).encode(),
        parquet([{"text": text, "label": label} for text, label in ROWS]),
    ],
    ids=range(9),
)
async def test_a_file_gives_the_same_rows_as_a_form_or_as_the_body(graph, data):
    for name, request in {
        "form": {"files": {"f": ("../a", data)}},
        "body": {"content": data},
    }.items():
        await graph.client.put_task(name, question="Which?")
        assert (await graph.http.post(f"/v1/tasks/{name}/rows", **request)).status_code == 200
        assert [(row.state, row.label) for row in await graph.client.rows(name)] == ROWS


@pytest.mark.parametrize(
    ("data", "reading", "texts"),
    [
        ("a,b,label\nx,y,l\n", {"state_column": ["b", "a"]}, ["y\n\nx"]),
        ("x,l\ny,l\n", {"header": False, "state_column": "A", "label_column": "2"}, ["x", "y"]),
        ('{"a": [{"text": "x", "label": "l"}], "b": [{"text": "y"}]}', {"rows_key": "a"}, ["x"]),
        ("text,label\nlonger,l\nab,l\n", {"truncate_state": 4}, ["long", "ab"]),
    ],
)
async def test_an_upload_is_read_as_its_query_says(graph, tmp_path, data, reading, texts):
    (file := tmp_path / "rows").write_text(data)
    await graph.client.put_task("t", question="Which?")
    added = await graph.client.add_rows("t", file, **reading)
    assert [row.state for row in await graph.client.rows("t")] == texts
    assert added.truncated == (1 if "truncate_state" in reading else None)


def bomb():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(5 << 20))
    return file.getvalue()


def chat(**fields):
    return {"model": "task/t", "messages": [{"role": "user", "content": "a"}], **fields}


BAD = [
    ("PUT", "/v1/tasks/a b", {"question": "?"}, 400, "a task's name is"),
    ("PUT", "/v1/tasks/a%00", {"question": "?"}, 400, "name"),
    ("PUT", "/v1/tasks/t", {"quesiton": "?"}, 400, "quesiton: Extra inputs"),
    ("PUT", "/v1/tasks/t", {"question": " "}, 400, "question"),
    ("PUT", "/v1/tasks/t", {"options": ["a", "a"]}, 400, "options: must all be different"),
    ("PUT", "/v1/tasks/t", {"kind": "noul", "options": ["a", "b"]}, 400, "options of its own"),
    (
        "PUT",
        "/v1/tasks/t",
        {"options": ["a", "b"], "descriptions": {"c": "d"}},
        400,
        "c is not one",
    ),
    ("PUT", "/v1/tasks/t", {"options": ["a", "b"], "none_label": "A"}, 400, "none_label"),
    ("PUT", "/v1/tasks/t", {"model": "absent"}, 404, "no model is named"),
    ("PUT", "/v1/tasks/t", {"max_error": 1e-30}, 400, "max_error"),
    ("PUT", "/v1/tasks/t", {"audit_rate": 1.5}, 400, "audit_rate"),
    ("GET", "/v1/tasks/t/review", None, 409, "keeps no log"),
    ("POST", "/v1/feedback", {"id": "a"}, 400, "either a label or skip"),
    ("POST", "/v1/tasks/t/rows", {"rows": []}, 400, "rows"),
    ("POST", "/v1/tasks/t/rows", {"rows": [{"state": "a"}]}, 400, "rows[0].label"),
    ("POST", "/v1/tasks/t/rows", {"rows": [{"state": " ", "label": "a"}]}, 400, "state: is empty"),
    ("POST", "/v1/tasks/t/rows", {"rows": [{"state": "a", "label": " "}]}, 400, "a label must be"),
    ("POST", "/v1/tasks/t/rows", b"text,label\na,\n", 400, "the file, row 2: label is empty"),
    ("POST", "/v1/tasks/t/rows?label_column=y", b"text,label\na,b\n", 400, "?label_column"),
    ("POST", "/v1/tasks/t/rows?label_column=a&label_column=b", b"a,b", 400, "kind multilabel"),
    ("POST", "/v1/tasks/t/rows?sheet=a&sheet=b", b"a,b", 400, "takes one value"),
    ("POST", "/v1/tasks/t/rows", gzip.compress(bytes(5 << 20)), 413, "inflates past"),
    ("POST", "/v1/tasks/t/rows", gzip.compress(CSV.encode())[:-9], 400, "cannot read the file"),
    ("POST", "/v1/tasks/t/rows", b"PAR1 and no more", 400, "cannot be read as Parquet"),
    ("POST", "/v1/tasks/t/rows", b"", 400, "the file"),
    ("POST", "/v1/tasks/t/rows", bomb(), 413, "inflates past"),
    ("GET", "/v1/tasks/t/rows?limit=0", None, 400, "limit"),
    ("POST", "/v1/tasks/t/versions", {"promote": "yes"}, 400, "promote"),
    ("POST", "/v1/tasks/t/versions", {"features": "both"}, 400, "features"),
    ("GET", "/v1/tasks/t/versions/9", None, 404, "no version 9"),
    ("GET", f"/v1/tasks/t/versions/{10**30}", None, 400, "version"),
    ("PUT", "/v1/tasks/t/live", {"version": 9}, 404, "no version 9"),
    ("PUT", "/v1/tasks/t/live", {"version": True}, 400, "version"),
    (
        "POST",
        "/v1/decide",
        {**ASKED, "options": ["a", "b"], "task_version": 1},
        400,
        "needs a task",
    ),
    ("POST", "/v1/decide", {"task": "t", "text": "a"}, 400, "state: is required with a task"),
    ("POST", "/v1/decide", {"task": "t", "state": " "}, 400, "state: is empty"),
    ("POST", "/v1/chat/completions", chat(guided_choice=["a"]), 400, "guided_choice"),
    ("POST", "/v1/chat/completions", chat(task="u"), 400, "task: differs"),
    ("POST", "/v1/decide", {"task": "t", "state": "a" * 100_001}, 400, "limit of 100000"),
    ("POST", "/v1/decide", {"task": "t", "state": "a", "nowait": True}, 400, "thinking"),
    ("POST", "/v1/decide/batch", {"task": "t"}, 400, "items"),
    ("POST", "/v1/decide/batch", {"items": [{}] * 1025}, 400, "limit of 1024"),
    ("POST", "/v1/decide/batch", {"state": "a" * 9999, "items": [{}] * 999}, 413, "for each item"),
    ("POST", "/v1/chat/completions", chat(model="task/u"), 404, "there is no 'u'"),
    ("POST", "/v1/chat/completions", chat(n=2), 400, "n: "),
    ("POST", "/v1/chat/completions", chat(tools=[{}]), 400, "tools"),
    (
        "POST",
        "/v1/chat/completions",
        chat(response_format={"type": "json_object"}),
        400,
        "response_",
    ),
    ("POST", "/v1/chat/completions", chat(messages=[]), 400, "needs a user's message"),
    ("POST", "/v1/completions", chat(), 400, "answers on /v1/chat/completions"),
]


async def test_bad_input_names_its_cause_and_changes_nothing(tmp_path):
    async with task_graph(tmp_path, max_body_bytes=1 << 20) as graph:
        await graph.fitted("t", "billing", "login")
        before = await graph.client.tasks()
        for method, path, body, status, cause in BAD:
            request = {"content" if isinstance(body, bytes) else "json": body}
            assert cause in await graph.refusal(method, path, status, **request), (method, path)
        assert await graph.client.tasks() == before


async def test_an_upload_with_a_full_temporary_folder_says_so(graph):
    await graph.client.put_task("t", question="Which?")
    with patch("pathlib.Path.write_bytes", side_effect=OSError(28, "No space left on device")):
        assert "No space left" in await graph.refusal("POST", "/v1/tasks/t/rows", 503, content=CSV)


async def test_a_task_of_the_model_needs_a_state_too(graph):
    await graph.client.upload("mood", MOOD_TASK | {"model": "m"}, b"", promote=True)
    asked = {"task": "mood", "text": "a"}
    assert "state: is required" in await graph.refusal("POST", "/v1/decide", 400, json=asked)


async def test_a_decision_does_not_show_the_rows_in_a_tasks_prompt(graph):
    answerer = MOOD_TASK["answerer"] | {"prompt": "chat"}
    await graph.client.upload(
        "mood", MOOD_TASK | {"model": "m", "answerer": answerer}, b"", promote=True
    )
    assert (await graph.client.decide("a", task="mood")).task == "mood"
    with pytest.raises(BadRequest, match="debug_info: would show the task's rows"):
        await graph.client.decide("a", task="mood", debug_info=True)


async def test_without_an_encoder_its_features_are_refused(tmp_path):
    async with task_graph(tmp_path, encoder=None) as graph:
        await graph.client.put_task("t", question="Which?", options=["a", "b"])
        with pytest.raises(BadRequest, match="features: the server's config has no encoder"):
            await graph.client.fit("t", features="encoder")


VIEWS = {"GET /v1/tasks", "GET /v1/tasks/{name}", "GET /v1/tasks/{name}/versions/{version}"}
KEYS, ADMIN = {"BICAMERAL_API_KEYS": "user"}, {"BICAMERAL_ADMIN_KEYS": "other, admin"}


@pytest.mark.parametrize(
    ("env", "headers", "views", "others"),
    [
        ({}, {}, None, None),
        ({}, {"origin": "http://localhost:8000", "host": "localhost:8000"}, None, None),
        ({}, {"origin": "https://site.example"}, None, 403),
        ({}, {"origin": "null"}, None, 403),
        ({}, {"origin": "http://localhost:3000"}, None, 403),
        ({}, {"host": "localhost.site.example"}, None, 403),
        (KEYS, {"authorization": "Bearer user"}, None, 403),
        (KEYS | ADMIN, {"authorization": "Bearer user"}, None, 403),
        (KEYS | ADMIN, {"authorization": "Bearer admin", "host": "a.example"}, None, None),
        (KEYS | ADMIN, {}, 401, 401),
        (ADMIN, {}, None, 401),
        (ADMIN, {"authorization": "Bearer user"}, None, 401),
    ],
)
async def test_who_may_call_each_task_route(tmp_path, env, headers, views, others):
    async with task_graph(tmp_path, env, cors_origins=["*"]) as graph:
        paths, found = graph.http._transport.app.openapi()["paths"], {}
        for path in (path for path in paths if path.startswith("/v1/tasks")):
            for method in map(str.upper, paths[path]):
                url = path.format(name="t", version=1, id=1)
                status = (await graph.http.request(method, url, headers=headers)).status_code
                found[f"{method} {path}"] = status if status in (401, 403) else None
    assert len(found) >= 12
    assert found == {route: views if route in VIEWS else others for route in found}
