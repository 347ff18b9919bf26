"""The commands that read labelled files, against a graph in this process."""

import json

import pytest

from bicameral.cli.fit_folder import read_training_set
from bicameral.data.columns import Columns
from bicameral.errors import BadFile, Conflict
from bicameral.schemas.settings import TaskSettings
from tests.support.commands import run
from tests.support.files import UPLOADS
from tests.support.task_graph import rows_about

TRAIN = rows_about("billing", "login")


async def fit(graph, folder, rows, *flags, question="Which?"):
    (file := folder / "train.csv").write_text("text,label\n" + "\n".join(map(",".join, rows)))
    return await run(graph, "fit", file, "--question", question, "--features=encoder", *flags)


@pytest.mark.parametrize(
    "other",
    [
        rows_about("delivery", "other", seed=1),
        [*rows_about("billing", "login", seed=1), TRAIN[0]],
        [(text, "happy" if label == "login" else "sad") for text, label in TRAIN],
    ],
    ids=["other labels", "other texts", "the same texts"],
)
async def test_an_unrelated_file_of_the_same_name_is_not_merged(graph, tmp_path, other):
    await fit(graph, tmp_path, TRAIN)
    before = await graph.client.task("train")
    with pytest.raises(Conflict, match="Give --task with another name"):
        await fit(graph, tmp_path, other, question="Another?")
    assert await graph.client.task("train") == before
    assert (await fit(graph, tmp_path, other, "--task", "train"))[0]["version"] == 2


async def test_the_same_a_grown_or_a_corrected_file_is_fitted_again(graph, tmp_path):
    grown = TRAIN + rows_about("billing", "delivery", each=20, seed=1)
    corrected = [(TRAIN[0][0], "login"), *grown[1:]]
    for number, rows in enumerate([TRAIN, TRAIN, grown, corrected], 1):
        result, _ = await fit(graph, tmp_path, rows)
        assert (result["version"], result["upload"]["rows"]) == (number, len(rows))


async def test_fit_says_what_it_read_and_skipped(graph, tmp_path):
    rows = [*TRAIN, ("no label", ""), TRAIN[0], (TRAIN[0][0], "login")]
    with pytest.raises(BadFile, match=r"(?s)row 18: label is empty.*--skip-bad-rows"):
        await fit(graph, tmp_path, rows)
    assert await graph.client.tasks() == []
    result, notes = await fit(graph, tmp_path, rows, "--skip-bad-rows", "--encoding=latin-1")
    assert (result["encoding"], result["upload"]["bad_rows"]) == ("iso8859-1", 1)
    assert "read as iso8859-1" in notes
    assert "billing was kept, of billing in row 2, row 19; login in row 20" in notes


async def test_eval_reads_list_labels_and_skips_bad_rows_only_if_asked(graph, tmp_path):
    await graph.fitted("team", "billing", "login")
    rows = [(text, [label]) for text, label in rows_about("billing", "login", seed=1)]
    rows += [("nothing", float("nan")), ("both", ["billing", "login"]), ("unknown", "sales")]
    lines = (json.dumps({"text": text, "label": label}) for text, label in rows)
    (file := tmp_path / "test.jsonl").write_text("\n".join(lines))
    command = "eval", file, "--task=team", "--report", tmp_path / "report.html"
    with pytest.raises(BadFile, match="2 rows are bad"):
        await run(graph, *command)
    result, _ = await run(graph, *command, "--skip-bad-rows")
    assert (result["encoding"], result["bad_rows"]) == ("ascii", 2)
    assert result["results"]["task team"]["rows"] == 16


def test_a_fit_into_a_folder_takes_the_commonest_label_and_refuses_a_tie(tmp_path):
    settings = TaskSettings(question="Which?", none_label="none")
    data, reading = read_training_set(UPLOADS / "conflict.csv", Columns(), settings)
    assert data.options == ("repairs", "utilities")
    assert [(row.state, row.answer) for row in data.rows] == [
        ("North depot", 0),
        ("Water rates", 1),
    ]
    assert reading["upload"]["conflicts"][0]["rows"]["software"] == ["row 5"]
    (file := tmp_path / "tie.csv").write_text("text,label\na,x\nb,y\na,None\n")
    with pytest.raises(BadFile, match="row 2: its text is labelled 'x' as often as 'none'"):
        read_training_set(file, Columns(), settings)


def written(file, rows):
    file.write_text("text,label\n" + "\n".join(map(",".join, rows)))
    return file


async def test_eval_counts_training_rows_and_repeats_only_against_the_task(graph, tmp_path):
    await graph.fitted("team", "billing", "login", each=40)

    async def evaluated(rows):
        flags = "--task", "team", "--report", tmp_path / "report.html"
        reply, said = await run(graph, "eval", written(tmp_path / "rows.csv", rows), *flags)
        (result,) = reply["results"].values()
        return result["certifiable"], result["fitted_rows"], result["repeated_rows"], reply, said

    fresh, trained = (rows_about("billing", "login", each=40, seed=seed) for seed in (1, 0))
    assert (await evaluated(fresh))[:3] == (1, 0, 0)
    assert (await evaluated(fresh[:2] * 45))[:3] == (0, 0, 88)
    *figures, _, said = await evaluated([(t.replace(" ", "  ").title(), y) for t, y in trained])
    assert (figures, "was fitted to 80 of these rows" in said) == ([0, 80, 0], True)
    *_, reply, said = await evaluated([*fresh, ("refund", "sales")])
    assert (reply["unknown_labels"], "lacks their label: sales" in said) == ({"sales": 1}, True)


async def test_pull_and_push_carry_the_test_set_and_neither_stops_a_task(graph, tmp_path):
    await graph.fitted("team", "billing", "login")
    traffic = [*rows_about("billing", "login", each=40, seed=1), *TRAIN[:4], *TRAIN[:4]]
    flags = "--max-error", "0.1", "--max-error", "login=0.2", "--min-recall", "Login=0.5"
    found, _ = await run(
        graph, "tasks", "certify", "team", written(tmp_path / "t.csv", traffic), *flags
    )
    assert (found["max_error"], found["min_recall"]) == ({"*": 0.1, "login": 0.2}, {"login": 0.5})
    assert (await run(graph, "tasks", "pull", "team", "--out", tmp_path / "moved"))[0][
        "test_rows"
    ] == 88
    for number in (1, 2):
        pushed, _ = await run(graph, "tasks", "push", tmp_path / "moved")
        assert (pushed["version"], pushed["live"], pushed["accepts"]) == (number, True, True)
        assert pushed["certificate"]["thresholds"] == found["thresholds"]
    listed, _ = await run(graph, "tasks", "test-rows", "moved")
    assert [(row["state"], row["label"]) for row in listed["rows"]] == traffic
    assert (await graph.client.fit("moved", features="encoder")).rows == len(TRAIN)

    assert (await run(graph, "tasks", "test-rows", "moved", "--delete-all"))[0] == {"deleted": 88}
    (tmp_path / "moved/test_rows.jsonl").unlink()
    for command in (["tasks", "push", tmp_path / "moved"], ["fit", "--task", "moved"]):
        with pytest.raises(Conflict, match=r"is not live: version . would accept nothing"):
            await run(graph, *command)
    assert (await run(graph, "fit", "--task", "moved", "--force"))[0]["live"]
    assert (await run(graph, "tasks", "rollback", "moved"))[0]["live"] == 2
