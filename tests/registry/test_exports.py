"""An export that is corrected and uploaded again, and one whose task is replaced meanwhile."""

import csv
import io
from unittest.mock import patch

import pytest

from bicameral.errors import Conflict
from bicameral.tasks.registry.registry import Registry

ROWS = "/v1/tasks/t/rows"
TEXTS = ["@bank", "'@bank", "=1+1", "007", "1/2", "12", "true", "a\r\nb", "café 日本", "plian"]


async def held(graph):
    return [(row.id, row.state, row.label) for row in await graph.client.rows("t")]


async def exported(graph, label="a"):
    await graph.client.put_task("t", question="Which?")
    await graph.client.add_rows("t", [(text, label) for text in TEXTS])
    text = (await graph.http.get(f"{ROWS}?format=csv")).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


async def send(graph, rows, encoding="utf-8"):
    writer = csv.DictWriter(file := io.StringIO(), rows[0], delimiter=";")
    writer.writeheader()
    writer.writerows(rows)
    data = file.getvalue().encode(encoding, "replace")
    reply = await graph.http.post(ROWS, content=data, params={"encoding": encoding})
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize("label", ["a", "+1 more", "01"])
async def test_an_untouched_export_changes_nothing(graph, label):
    rows = await exported(graph, label)
    before = await held(graph)
    assert (await send(graph, rows))["unchanged"] == len(TEXTS)
    assert await held(graph) == before


async def test_corrected_labels_change_their_rows_whatever_a_spreadsheet_did(graph):
    rows = await exported(graph)
    assert [row["state"] for row in rows[2:6]] == ["'=1+1", "'007", "'1/2", "12"]
    before = await held(graph)
    rows[0]["state"], rows[6]["state"] = "@bank", "TRUE"
    reply = await send(graph, [row | {"label": "b"} for row in reversed(rows)], "cp1252")
    assert (reply["relabelled"], reply["rows"]) == (len(TEXTS), len(TEXTS))
    assert await held(graph) == [(number, text, "b") for number, text, _ in before]


async def test_a_corrected_text_replaces_its_row_and_a_copied_row_is_new(graph):
    rows = await exported(graph)
    before = await held(graph)
    rows[0]["state"] = "'@bank, hello"
    rows[-1] |= {"state": "plain", "label": "b"}
    rows.append(rows[3] | {"state": "copied"})
    reply = await send(graph, rows)
    assert (reply["edited"], reply["added"], reply["unchanged"]) == (2, 1, len(TEXTS) - 2)
    after = await held(graph)
    assert after[:-1] == [(1, "@bank, hello", "a"), *before[1:-1], (len(TEXTS), "plain", "b")]
    assert (await send(graph, rows))["unchanged"] == len(rows)


async def test_a_text_that_is_corrected_into_another_leaves_one_row(graph):
    rows = await exported(graph)
    await send(graph, [rows[-1] | {"state": "12", "label": "b"}])
    expected = [(text, "b" if text == "12" else "a") for text in TEXTS[:-1]]
    assert [row[1:] for row in await held(graph)] == expected


async def test_another_files_ids_overwrite_nothing(graph):
    await exported(graph)
    before = await held(graph)
    await send(graph, [{"id": 1, "state": "unrelated", "label": "b", "row_key": "1"}])
    assert await held(graph) == [*before, (len(TEXTS) + 1, "unrelated", "b")]


@pytest.fixture
async def replaced_after_a_page(graph):
    await exported(graph)
    get_rows, pages = Registry.page, []

    async def paused(*arguments):
        if pages:
            await graph.client.delete_task("t")
            await graph.client.put_task("t", question="Another?")
            await graph.client.add_rows("t", [("secret", "x")])
        pages.append(await get_rows(*arguments))
        return pages[-1]

    with patch.object(Registry, "page", paused):
        yield


@pytest.mark.parametrize("format", ["csv", "jsonl"])
async def test_an_export_breaks_off_if_its_task_is_replaced(graph, replaced_after_a_page, format):
    app, sent = graph.http._transport.app, []

    async def recording(scope, receive, send):
        async def record(message):
            sent.append(message)
            await send(message)

        await app(scope, receive, record)

    graph.http._transport.app = recording
    with (
        patch("bicameral.api.routes.task_rows.MAX_PAGE", 2),
        pytest.raises(RuntimeError, match="already started"),
    ):
        await graph.http.get(f"{ROWS}?format={format}")
    chunks = [one for one in sent if one.get("more_body")]
    body = b"".join(one["body"] for one in chunks)
    assert (b"@bank" in body, b"secret" in body) == (True, False)
    assert not any(one.get("body") == b"" and not one.get("more_body") for one in sent)


async def test_paging_fails_if_its_task_is_replaced(graph, replaced_after_a_page):
    with patch("bicameral.client.data.MAX_PAGE", 2), pytest.raises(Conflict, match="deleted"):
        await graph.client.rows("t")
