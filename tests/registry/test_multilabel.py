"""Several labels for a text: the files, the fit, the replies, the promise and the commands."""

import csv
import json
import math

import numpy as np
import pytest

from bicameral.decision.reader import Logprobs
from bicameral.decision.types import Usage
from bicameral.errors import BadFile, BadRequest, Conflict
from tests.support.commands import run
from tests.support.oracle import TEAMS, Oracle
from tests.support.task_graph import TOPICS

ROWS = [("a", ["billing", "login"]), ("b", ["login"]), ("c", [])]
BOTH = "invoice refund charge password locked account"


def tagged(count, seed):
    draw, rows = np.random.default_rng(seed), []
    for _ in range(count):
        labels = [team for team in TEAMS if draw.random() < 0.4]
        words = [w for t in labels or ["other"] for w in draw.permutation(TOPICS[t].split())[:3]]
        rows.append((" ".join([*words, draw.bytes(4).hex()]), labels))
    return rows


async def begin(graph, **settings):
    await graph.client.put_task("t", kind="multilabel", question="Which teams?", **settings)


async def fitted(graph, **settings):
    await begin(graph, **settings)
    await graph.client.add_rows("t", tagged(150, 0))
    return await graph.client.fit("t", promote=True)


async def stored_rows(graph):
    return [(row.state, row.label) for row in await graph.client.rows("t")]


@pytest.mark.parametrize(
    ("name", "content", "reading"),
    [
        ("a.csv", 'text,label\na,"[""login"", ""billing""]"\nb,"[ ""Login"" ]"\nc,[]\n', {}),
        ("a.csv", "text,label\na,\"['billing', 'login']\"\nb,login\nc,\n", {}),
        ("a.csv", "text,label\na,billing; login;\nb,login\nc,\n", {"label_separator": ";"}),
        ("a.csv", "text,label\na,billing\nb,login\na,login\nc,\n", {}),
        (
            "a.csv",
            "text,billing,login\na,1,1.0\nb,,x\nc,0,no\n",
            {"label_column": ["billing", "login"]},
        ),
        ("a.jsonl", "\n".join(json.dumps({"text": t, "label": own}) for t, own in ROWS), {}),
        ("a.txt", "__label__billing __label__login a\n__label__login b\nc\n", {}),
    ],
)
async def test_every_way_to_write_them_gives_the_same_rows(graph, tmp_path, name, content, reading):
    await begin(graph, descriptions={"login": "Signing in"})
    (file := tmp_path / name).write_text(content)
    assert (await graph.client.add_rows("t", file, **reading)).added == 3
    assert await stored_rows(graph) == ROWS


async def test_rows_go_through_a_frame_and_both_exports(stored, tmp_path):
    client = stored.client
    await begin(stored)
    frame = {"text": [*"abc"], "billing": [1, 0, 0], "login": [True, True, False]}
    await client.add_rows("t", frame, label_column=["billing", "login"])
    task = await client.task("t")
    assert (await stored_rows(stored), task.rows) == (ROWS, 3)
    assert (task.options, task.rows_by_label) == (["billing", "login"], {"billing": 1, "login": 2})
    for format in ("csv", "jsonl"):
        export = await stored.http.get(f"/v1/tasks/t/rows?format={format}")
        (file := tmp_path / f"rows.{format}").write_bytes(export.content)
        assert (await client.add_rows("t", file)).unchanged == 3
    with pytest.raises(Conflict, match="to or from multilabel"):
        await client.put_task("t", kind="choice")


async def test_a_row_that_nobody_labelled_is_not_one_with_no_labels(graph, tmp_path):
    await begin(graph)
    choices = {"from_name": "tags", "value": {"choices": ["billing", "login"]}}
    annotations = [[{"result": [choices]}], [{"result": []}], []]
    tasks = [
        {"data": {"text": t}, "annotations": a} for t, a in zip("abc", annotations, strict=True)
    ]
    (file := tmp_path / "studio.json").write_text(json.dumps(tasks))
    assert (await graph.client.add_rows("t", file, skip_bad_rows=True)).bad_rows == 1
    assert await stored_rows(graph) == [("a", ["billing", "login"]), ("b", [])]
    with pytest.raises(BadRequest, match="give a list, which may be empty"):
        await graph.client.add_rows("t", [("d", None)])
    with pytest.raises(BadRequest, match="as often as"):
        await graph.client.add_rows("t", [("d", ["billing"]), ("d", ["login"])])


@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        (["a", "b", "a,b"], ","),
        (["a", "b", "c", "a b", "b c", "a c"], " "),
        ([f"{x}|{y}" for x in "abcde" for y in "abcde" if x < y], "|"),
        (["card", "lost", "lost card", "yes, please", "no, thanks"], None),
        ([f"{x}|{y}" for x in "abcd" for y in "wxyz"], None),
    ],
)
async def test_labels_that_look_like_several_are_refused_with_the_remedy(graph, labels, separator):
    client, rows = graph.client, [(f"text {index}", label) for index, label in enumerate(labels)]
    await client.put_task("one", question="Which?")
    if separator:
        with pytest.raises(BadRequest) as refusal:
            await client.add_rows("one", rows)
        assert f"kind multilabel, and give the label separator {separator!r}" in str(refusal.value)
        await begin(graph)
        with pytest.raises(BadRequest, match="is, give the label separator"):
            await client.add_rows("t", rows)
        await client.add_rows("t", rows, label_separator=separator)
        assert set((await client.task("t")).options) <= set("abcde")
        await client.put_task("one", options=labels)
    assert (await client.add_rows("one", rows)).added == len(labels)


@pytest.mark.parametrize(
    ("rows", "reading"),
    [
        ([("a", ["x", "y"])], {}),
        ([("a", "x"), ("a", "y")], {}),
        ([("a", "x;y")], {"label_separator": ";"}),
    ],
)
async def test_a_task_with_one_label_names_the_kind_that_takes_several(graph, rows, reading):
    await graph.client.put_task("one", question="Which?")
    with pytest.raises(BadRequest, match="kind multilabel"):
        await graph.client.add_rows("one", rows, **reading)


async def test_probabilities_are_independent_and_follow_the_requests_order(graph):
    version = await fitted(graph)
    assert (version.calibrated, version.held_out["micro_f1"] > 0.95) == (True, True)
    reply = await graph.client.decide(BOTH, task="t")
    assert (reply.choices, reply.choice) == (["billing", "login"], None)
    assert reply.probabilities == pytest.approx([1, 0, 1], abs=0.15)
    assert (await graph.client.decide("weather football recipe", task="t")).choices == []
    asked = {"kind": "multilabel", "question": "Which teams?", "options": TEAMS[::-1]}
    turned = await graph.client.decide(BOTH, **asked)
    assert (turned.task, turned.choices) == ("t", ["login", "billing"])
    assert turned.probabilities == reply.probabilities[::-1]


async def test_chat_and_the_dialects_carry_a_tasks_labels(graph):
    await fitted(graph)
    await graph.client.certify("t", 1, tagged(200, 1), max_error=0.1)
    billing, delivery, _ = (await graph.client.decide(BOTH, task="t")).probabilities
    messages = [{"role": "user", "content": BOTH}]
    chat = await graph.client.post(
        "/v1/chat/completions", {"model": "task/t", "messages": messages}
    )
    assert json.loads(chat["choices"][0]["message"]["content"]) == ["billing", "login"]

    questions = {"delivery": {"type": "noul"}, "money": {"type": "noul", "instructions": "billing"}}
    body = {"task": "t", "state": BOTH, "questions": questions}
    reply = await graph.client.post("/v1/systemone", body)
    assert [one["noul"] for one in reply["answers"].values()] == [delivery, billing]
    assert reply["usage"]["input_tokens"] == len(BOTH.split())
    predicate = {"type": "predicate", "instructions": "billing"}
    body = {"task": "t", "input": BOTH, "questions": [predicate]}
    (answer,) = (await graph.client.post("/v1/decisions", body))["answers"]
    assert (answer["probability"], answer["accepted"]) == (billing, True)
    body["questions"] = [predicate | {"instructions": "Is it urgent?"}]
    assert "named for a label" in await graph.refusal("POST", "/v1/decisions", 400, json=body)


class Literal(Oracle):
    """Says yes if the option is in the text, and is unsure of `delivery` until it has thought."""

    async def read(self, read):
        self.reads.append(read)
        prompt = self.text(read)
        option = prompt.rpartition('Is "')[2].partition('"')[0]
        yes = 0.9 if f"#{option}" in prompt else 0.1
        yes = 0.4 if option == "delivery" and not read.generated else yes
        words = [self.tokenizer.decode([label]).strip().lower() for label in read.labels]
        values = [math.log(yes if word in ("yes", "a") else 1 - yes) for word in words]
        return Logprobs(values, Usage(len(read.prompt.ids), 1, 0, 1))


async def test_with_no_task_each_option_is_a_yes_or_no_question(graph):
    graph.reader = Literal()
    asked = {"kind": "multilabel", "question": "Which teams?", "options": TEAMS}
    reply = await graph.client.decide("#billing #delivery", **asked)
    assert (reply.choices, reply.num_model_requests) == (["billing"], 3)
    assert reply.probabilities == pytest.approx([0.9, 0.4, 0.1])
    thought = await graph.client.decide("#billing #delivery", thinking="auto", **asked)
    assert thought.probabilities == pytest.approx([0.9, (0.4 + 0.9) / 2, 0.1])
    assert (len(graph.reader.generations), thought.thinking["used"]) == (1, True)
    for field, value in {
        "strategy": "permute",
        "examples": [{"state": "a", "answer": "login"}],
    }.items():
        with pytest.raises(BadRequest, match=field):
            await graph.client.decide("a", **asked, **{field: value})


async def test_a_teacher_gives_sets(graph):
    graph.reader, options = Literal(), ["billing", "login"]
    await begin(graph, options=options)
    rows = [(text, [one for one in own if one in options]) for text, own in tagged(60, 0)]
    texts = [" ".join([text, *(f"#{one}" for one in own)]) for text, own in rows]
    await graph.client.add_texts("t", texts)
    await graph.client.fit("t", teacher={}, min_model_confidence=0.8, promote=True)
    assert [text.suggestion for text in await graph.client.texts("t")] == [own for _, own in rows]
    assert (await graph.client.decide(f"{BOTH} #billing #login", task="t")).choices == options


async def test_what_only_a_language_model_could_do_is_refused(graph):
    await fitted(graph)
    for fields in ({"features": "model"}, {"stages": "auto"}):
        with pytest.raises(BadRequest, match="only the encoder"):
            await graph.client.fit("t", **fields)
    with pytest.raises(BadRequest, match="thinking: a task would not honour it"):
        await graph.client.decide(BOTH, task="t", thinking="on")


async def test_one_wrong_label_makes_the_set_wrong_and_is_nothing_to_another_labels_promise(stored):
    await fitted(stored)
    rows = [(text, [*map(str.upper, own), "urgent"]) for text, own in tagged(300, 1)]
    whole = await stored.client.certify("t", 1, rows, max_error=0.1)
    assert (whole.status, whole.unknown_labels) == ("failed", {"urgent": 300})
    await stored.client.put_task("t", max_error={"login": 0.1})
    by_label = await stored.client.certify("t", 1)
    assert by_label.status == "passed"
    replies = await stored.client.decide_batch([BOTH, "invoice refund charge"], task="t")
    assert [reply.not_accepted for reply in replies] == [None, "not_covered"]
    questions = {label: {"type": "noul"} for label in TEAMS}
    reply = await stored.client.post(
        "/v1/systemone", {"task": "t", "state": BOTH, "questions": questions}
    )
    assert [one["accepted"] for one in reply["answers"].values()] == [False, False, True]


async def test_audits_are_labelled_with_lists_and_can_withdraw_the_certificate(stored):
    client = stored.client
    await fitted(stored, log={"days": 1}, audit_rate=1)
    await client.certify("t", 1, tagged(200, 1), max_error=0.1)
    await client.decide(BOTH, task="t")
    (audit,) = await client.review("t")
    assert audit.choice == ["billing", "login"]
    reply = await client.feedback(audit.id, ["Login", "billing"])
    assert (reply.agreed, reply.row_label) == (True, ["billing", "login"])
    with pytest.raises(BadRequest, match="'urgent' is not one of"):
        await client.feedback(audit.id, ["login", "urgent"])
    await client.decide_batch([f"{BOTH} {number}" for number in range(30)], task="t")
    for audit in await client.review("t"):
        await client.feedback(audit.id, [])
    assert (await client.decide(BOTH, task="t")).not_accepted == "withdrawn"


async def test_if_better_compares_sets(graph):
    await fitted(graph)
    await graph.client.add_rows("t", tagged(100, 3))
    promotion = (await graph.client.fit("t", promote="if_better")).promotion
    assert (promotion.rows >= 20, promotion.new["accuracy"] > 0.9) == (True, True)


async def test_the_commands_fit_measure_decide_and_move_it(graph, tmp_path):
    def write(name, rows):
        lines = (f"{text},{';'.join(own)}" for text, own in rows)
        (file := tmp_path / name).write_text("\n".join(["text,label", *lines]))
        return file

    train, joined = write("t.csv", tagged(150, 0)), "--label-separator=;"
    with pytest.raises(BadFile, match="so it has no label"):
        await run(graph, "fit", train, "--question=Which?")
    await run(graph, "fit", train, "--question=Which?", "--kind=multilabel", joined)
    test = write("test.csv", [*tagged(99, 1), (BOTH, ["billing"])])
    flags = "--task=t", joined, "--report", tmp_path / "report.html"
    (result,) = (await run(graph, "eval", test, *flags))[0]["results"].values()
    await run(graph, "decide", test, "--task=t")
    with (tmp_path / "test.decided.csv").open(encoding="utf-8-sig") as file:
        pairs = [
            (set(json.loads(row["choices"])), set(row["label"].split(";")) - {""})
            for row in csv.DictReader(file)
        ]
    f1 = 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
    assert result["micro_f1"] == pytest.approx(f1)
    assert result["accuracy"] == np.mean([a == b for a, b in pairs]) < 1
    assert {"label": ["billing"], "choice": ["billing", "login"]}.items() <= result["mistakes"][
        0
    ].items()

    await run(graph, "tasks", "certify", "t", test, joined, "--max-error=0.15")
    await run(graph, "tasks", "pull", "t", "--out", tmp_path / "copy")
    pushed, _ = await run(graph, "tasks", "push", tmp_path / "copy")
    assert (pushed["accepts"], pushed["certificate"]["rows"]) == (True, 100)
    assert len(await graph.client.rows("copy")) == 150
