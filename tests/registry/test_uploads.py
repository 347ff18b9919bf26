"""What an upload stores, skips and refuses. The files' texts are model-labelled."""

import json

import pytest

from bicameral.errors import BadRequest
from tests.support.files import UPLOADS, parquet, workbook, zipped

ROWS = "/v1/tasks/t/rows"
COUNTS = ("added", "relabelled", "edited", "unchanged", "repeated", "bad_rows")
SOUP = [("The soup was lovely", "good"), ("The bus never came", "bad")]
SHEETS = workbook(Old=[("text", "label"), ("a", "x")], New=[("text", "label"), *SOUP])


@pytest.fixture(autouse=True)
async def task(graph):
    await graph.client.put_task("t", question="Which?")


def sample(name):
    return (UPLOADS / name).read_bytes()


async def held(graph):
    return [(row.state, row.label) for row in await graph.client.rows("t")]


async def upload(graph, data, **query):
    reply = await graph.http.post(ROWS, content=data, params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def studio_task(text, *choices, cancelled=False):
    results = [[{"from_name": "mood", "value": {"choices": [one]}}] for one in choices]
    annotations = [{"result": result, "was_cancelled": cancelled} for result in results]
    return {"id": 1, "data": {"review": text}, "annotations": annotations}


STUDIO_MIN = [
    {"review": text, "id": 1, "mood": label, "annotator": 1, "annotation_id": 2, "lead_time": 1.5}
    for text, label in SOUP
]
STUDIO_CSV = '"annotation_id","annotator","created_at","id","lead_time","sentiment","text"\n' + (
    "".join(f'1,"1","2024-05-01T10:00:00Z",1,2.5,"{label}","{text}"\n' for text, label in SOUP)
)
DOCCANO = "".join(
    json.dumps({"id": 1, "text": text, "label": [label], "Comments": []}) + "\n"
    for text, label in SOUP
)
DOCCANO_CSV = "id,text,Comments,label\n" + "".join(f"1,{text},,{label}\n" for text, label in SOUP)
RASA = """# Orders
nlu:
- synonym: tea
  examples: |
    - brew
- intent: yes
  examples:
  - text: |
      send [two]{"entity": "count", "value": "2"} [pots][{"entity": "a"}, {"entity": "b"}]
"""
GOOD_FILES = {
    "Label Studio": (sample("label-studio.json"), SOUP),
    "Label Studio, own names": (json.dumps([studio_task(*pair) for pair in SOUP]), SOUP),
    "Label Studio JSON-MIN": (json.dumps(STUDIO_MIN), SOUP),
    "Label Studio CSV": (STUDIO_CSV, SOUP),
    "doccano": (DOCCANO, SOUP),
    "doccano, with data": (DOCCANO.replace('"text"', '"data"'), SOUP),
    "doccano CSV": (DOCCANO_CSV, SOUP),
    "doccano zip": (zipped({"all.jsonl": DOCCANO}), SOUP),
    "fenced": (sample("fenced.jsonl"), SOUP),
    "lists in Parquet": (parquet([{"text": a, "label": [b]} for a, b in SOUP]), SOUP),
    "lists in CSV": ("text,label\n" + "".join(f"{a},['{b}']\n" for a, b in SOUP), SOUP),
    "lists in rows": (json.dumps({"rows": [{"state": a, "label": [b]} for a, b in SOUP]}), SOUP),
    "brackets in CSV": ("text,label\na,[spam]\nb,C#\n", [("a", "[spam]"), ("b", "C#")]),
    "a note in a sheet": (workbook(A=[("text", "label"), (*SOUP[0], "check"), SOUP[1]]), SOUP),
    "Rasa": (
        sample("rasa-nlu.yml"),
        [
            ("a pot of green tea", "order_tea"),
            ("tea for two", "order_tea"),
            ("what do we owe", "ask_bill"),
            ("the bill please", "ask_bill"),
        ],
    ),
    "Rasa, with metadata": (RASA, [("send two pots", "yes")]),
    "fastText": (
        sample("fasttext.txt"),
        [
            ("I was charged twice", "billing"),
            ("my box is late", "delivery"),
            ("the total is wrong, please check", "billing"),
        ],
    ),
    "cp1251": (
        sample("cp1251.csv"),
        [("Моя карта потерялась", "card"), ("Где мой заказ", "delivery")],
    ),
}


@pytest.mark.parametrize("name", GOOD_FILES)
async def test_a_bare_body_loads_with_no_flags(graph, name):
    data, expected = GOOD_FILES[name]
    await upload(graph, data)
    assert await held(graph) == expected


@pytest.mark.parametrize(
    ("data", "query", "cause"),
    [
        (sample("list-labels.jsonl"), {}, "row 3: it has no label; give it one"),
        (sample("list-labels.jsonl"), {}, 'row 4: it has 2 labels, ["good", "bad"]'),
        (sample("nan-label.jsonl"), {}, "row 3: label is empty, so it has no label"),
        ("text,label\na,x\nb,nan\n", {}, "row 3: it has no label"),
        ("text,label\na,x\nb,['x' 'y']\n", {}, "row 3: it has 2 labels"),
        ('text,label\nb,"{""choices"": [""x"", ""y""]}"\n', {}, "row 2: it has 2 labels"),
        (parquet([{"text": "a", "label": float("nan")}]), {}, "row 1: label is empty"),
        (DOCCANO_CSV + "3,Both,,bad#good\n", {}, "row 4: it has 2 labels"),
        ("__label__a __label__b text\n", {}, "row 1: it has 2 labels"),
        (json.dumps([studio_task("a", "x", cancelled=True)]), {}, "so it has no label"),
        (json.dumps([studio_task("a", "x", "y")]), {}, "labelled 'x' as often as 'y'"),
        ('{"rows": [{"state": "a", "label": null}]}', {}, "rows[0]: it has no label"),
        ('{"rows": [{"state": "a", "label": {"b": 1}}]}', {}, "its label must be text"),
        ("nlu:\n- intent: a\n  examples: |\n    no dash\n", {}, "line 4 does not start with"),
        (zipped({"ann.jsonl": DOCCANO, "bo.jsonl": DOCCANO}), {}, "zip of 2 files (ann.jsonl"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), {}, "save it as .xlsx"),
        (SHEETS, {}, "'Old' and 'New' have such rows; choose with ?sheet"),
        (SHEETS, {"sheet": "x"}, "its sheets are 'Old', 'New'"),
        (SHEETS, {"sheet": "Old", "encoding": "utf-8"}, "?encoding does not apply"),
        (DOCCANO, {"sheet": "x"}, "?sheet does not apply"),
        (DOCCANO, {"encoding": "base64"}, "not a known ?encoding"),
        (sample("cp1251.csv"), {"encoding": "utf-8"}, "not text in utf-8; give ?encoding"),
        ("text,label\na,\n", {"skip_bad_rows": True}, "1 row is bad"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_what_has_no_right_reading_is_refused_with_its_cause(graph, data, query, cause):
    assert cause in await graph.refusal("POST", ROWS, 400, content=data, params=query)
    assert await held(graph) == []


async def test_the_reply_names_the_encoding_and_a_stated_one_is_used(graph):
    assert (await upload(graph, sample("cp1251.csv")))["encoding"] == "cp1251"
    preview = await graph.http.post("/v1/tasks/preview", content=sample("cp1251.csv"))
    assert preview.json()["encoding"] == "cp1251"
    file = UPLOADS / "cp1252-one-row-like-utf8.csv"
    assert (await graph.client.add_rows("t", file, encoding="Windows-1252")).encoding == "cp1252"
    assert (await held(graph))[-1] == ("Send GO for Ì¼2 off", "spam")
    await graph.client.put_task("other", question="Which?")
    assert (await graph.client.add_rows("other", file)).added == 3
    await upload(graph, "text,label\né,a\n".encode("utf-8-sig"), encoding="utf8")
    assert (await held(graph))[-1] == ("é", "a")


async def test_unnamed_columns_are_columns(graph):
    data = sample("unnamed-columns.csv")
    found = (await graph.http.post("/v1/tasks/preview", content=data)).json()
    assert (found["state_column"], found["label_column"]) == ("message", "kind")
    await upload(graph, data, state_column="message", label_column="kind")
    expected = [("See you at six", "ham"), ("Win a prize", "spam"), ("Bring the keys", "ham")]
    assert await held(graph) == expected


async def test_a_sheet_can_be_chosen(graph, tmp_path):
    (file := tmp_path / "a.xlsx").write_bytes(SHEETS)
    assert (await graph.client.add_rows("t", file, sheet="new")).encoding is None
    assert await held(graph) == SOUP


async def test_the_commonest_label_wins_and_the_counts_add_up(graph):
    reply = await upload(graph, sample("conflict.csv"))
    assert await held(graph) == [("North depot", "repairs"), ("Water rates", "utilities")]
    rows = {"repairs": ["row 2", "row 3", "row 4"], "software": ["row 5"]}
    assert reply["conflicts"] == [{"state": "North depot", "label": "repairs", "rows": rows}]
    assert sum(reply.get(count, 0) for count in COUNTS) == 5

    added = await graph.client.add_rows("t", [("a", "x"), ("a", "X "), ("a", "y")])
    assert added.conflicts[0].rows == {"x": ["rows[0]", "rows[1]"], "y": ["rows[2]"]}
    with pytest.raises(BadRequest, match=r"'x' as often as 'y' \(rows\[0\], rows\[1\]\)"):
        await graph.client.add_rows("t", [("b", "x"), ("b", "y"), ("c", "x")])
    assert (await held(graph))[2:] == [("a", "x")]


async def test_all_bad_rows_are_listed_and_skipped_if_asked(graph):
    await graph.client.put_task("t", options=["a", "b"])
    data = "text,label\nok,a\nunknown,c\nnone,\none, two,a\n,b\ntie,a\ntie,b\nfine,B\n"
    message = await graph.refusal("POST", ROWS, 400, content=data)
    assert all(f"row {number}: " in message for number in range(3, 9))
    assert message.endswith("6 rows are bad. To leave bad rows out, add ?skip_bad_rows=true")
    assert await held(graph) == []

    reply = await upload(graph, data, skip_bad_rows=True)
    assert [one["row"] for one in reply["skipped_rows"]] == [f"row {n}" for n in range(3, 9)]
    assert (reply["bad_rows"], sum(map(reply.get, COUNTS))) == (6, 8)
    assert await held(graph) == [("ok", "a"), ("fine", "b")]

    rows = [("", "a"), ("new", "a"), ("other", "c")]
    added = await graph.client.add_rows("t", rows, skip_bad_rows=True)
    assert (added.added, added.bad_rows) == (1, 2)
    lines = '{"text": "no label"}\n{"text"\n{"text": "line", "label": "a"}\n'
    assert (await upload(graph, lines, skip_bad_rows=True))["bad_rows"] == 2


async def test_the_list_of_bad_rows_is_bounded(graph):
    data = "text,label\nok,a\n" + "bad,\n" * 1500
    message = await graph.refusal("POST", ROWS, 400, content=data)
    assert (message.count("label is empty"), "1500 rows are bad" in message) == (20, True)
    reply = await upload(graph, data, skip_bad_rows=True)
    assert (reply["bad_rows"], len(reply["skipped_rows"])) == (1500, 1000)
