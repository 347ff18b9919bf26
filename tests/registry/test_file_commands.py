"""The commands that read labelled files, against a graph in this process."""

import asyncio
import json
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from bicameral.cli.fit import _read
from bicameral.cli.main import app
from bicameral.cli.question_flags import QuestionFlags
from bicameral.data.columns import Columns
from bicameral.errors import BadFile, Conflict
from tests.support.files import UPLOADS
from tests.support.task_graph import rows_about

TRAIN = rows_about("billing", "login")


class OnLoop:
    """Lets a command in a thread call a client whose loop is the test's."""

    def __init__(self, client, blocking):
        self._client, self._blocking, self._loop = client, blocking, asyncio.get_running_loop()

    def __getattr__(self, name):
        def call(*args, **kwargs):
            work = getattr(self._client, name)(*args, **kwargs)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            return future.result() if self._blocking else asyncio.wrap_future(future)

        return call


async def run(graph, *arguments):
    blocking, awaited = (nullcontext(OnLoop(graph.client, one)) for one in (True, False))
    with (
        patch("bicameral.cli.fit.Client", return_value=blocking),
        patch("bicameral.cli.labelled_run.AsyncClient", return_value=awaited),
    ):
        words = [*map(str, arguments), "--url", "here", "--json"]
        result = await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), result.stderr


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
    assert (result["encoding"], result["upload"]["skipped"]) == ("iso8859-1", 1)
    assert "read as iso8859-1" in notes
    assert "billing was kept, of billing in row 2, row 19; login in row 20" in notes


async def test_eval_reads_list_labels_and_skips_bad_rows_only_if_asked(graph, tmp_path):
    await graph.fitted("team", "billing", "login")
    rows = [(text, [label]) for text, label in rows_about("billing", "login", seed=1)]
    rows += [("nothing", float("nan")), ("both", ["billing", "login"]), ("unknown", "sales")]
    lines = (json.dumps({"text": text, "label": label}) for text, label in rows)
    (file := tmp_path / "test.jsonl").write_text("\n".join(lines))
    command = "eval", file, "--task=team", "--report", tmp_path / "report.html"
    with pytest.raises(BadFile, match="3 rows are bad"):
        await run(graph, *command)
    result, _ = await run(graph, *command, "--skip-bad-rows")
    assert (result["encoding"], result["skipped"]) == ("ascii", 3)
    assert result["results"]["task team"]["rows"] == 16


def test_a_fit_into_a_folder_takes_the_commonest_label_and_refuses_a_tie(tmp_path):
    flags = QuestionFlags("Which?", None, None, Columns(), none_label="none")
    data, reading = _read(UPLOADS / "conflict.csv", flags)
    assert data.options == ("repairs", "utilities")
    assert [(row.state, row.answer) for row in data.rows] == [
        ("North depot", 0),
        ("Water rates", 1),
    ]
    assert reading["upload"]["conflicts"][0]["rows"]["software"] == ["row 5"]
    (file := tmp_path / "tie.csv").write_text("text,label\na,x\nb,y\na,None\n")
    with pytest.raises(BadFile, match="row 2: its text is labelled 'x' as often as 'none'"):
        _read(file, flags)
