"""The output of `bicameral decide`: its columns, its lock, and resuming it."""

import csv
import json
from unittest.mock import Mock

import pytest

from bicameral.cli.batches import Batches
from bicameral.cli.decide_file import DecidedFile
from bicameral.client import Decision
from bicameral.data.columns import Columns
from bicameral.data.files import locked
from bicameral.data.questions import RowQuery
from bicameral.errors import BadFile, Unavailable

ANSWER = Decision(
    options=["a", "b"],
    probabilities=[0.75, 0.25],
    choice="a",
    calibrated=True,
    model="m",
    elapsed_seconds=0,
)
TEXTS = [f"row {i}" for i in range(6)]


@pytest.fixture
def out(tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(["text", *TEXTS]))
    return tmp_path / "out.csv"


async def decide(out, fails_at=None, columns=None):
    """Returns the texts that it sent."""
    sent = []

    async def decide_batch(items, **shared):
        sent.extend(one["state"] for one in items)
        return [Unavailable("down") if one["state"] == fails_at else ANSWER for one in items]

    query = RowQuery("choice", "Which?", ("a", "b"), columns or Columns(["text"]))
    decided = DecidedFile(out.with_name("in.csv"), out, query, {})
    client = Mock(decide_batch=decide_batch)
    await decided.write(client, decided.resume(False), Batches(3, 1), lambda _: None)
    return sent


@pytest.fixture
async def interrupted(out):
    with pytest.raises(Unavailable):
        await decide(out, fails_at="row 4")
    return out


def rows_of(out):
    return list(csv.reader(out.read_text("utf-8-sig").splitlines()))


async def test_repeated_columns_are_written_back_and_a_cut_text_is_marked(out):
    out.with_name("in.csv").write_text("Title,Note,Note,Body\nHangs,x,y,always\nOff,,z,\n")
    assert await decide(out, columns=Columns(["Title", "Body"], truncate=9)) == [
        "Hangs\n\nal",
        "Off",
    ]
    header, *rows = rows_of(out)
    assert (header[:4], header[-2]) == (["Title", "Note", "Note", "Body"], "truncated")
    assert [[*row[:4], row[-2].lower()] for row in rows] == [
        ["Hangs", "x", "y", "always", "true"],
        ["Off", "", "z", "", "false"],
    ]


def test_a_second_run_cannot_write_the_same_output(out):
    with locked(out), pytest.raises(BadFile, match="another run is writing"), locked(out):
        pass
    with locked(out):
        assert out.read_bytes() == b""


@pytest.mark.parametrize(
    ("old", "new"), [(b"row 1", b"row 1, seen"), (b"row 1", b"row X"), (b"row 1", b"")]
)
async def test_an_output_that_was_edited_is_not_resumed(interrupted, old, new):
    interrupted.write_bytes(edited := interrupted.read_bytes().replace(old, new))
    with pytest.raises(BadFile, match="changed since the run stopped"):
        await decide(interrupted)
    assert interrupted.read_bytes() == edited


async def test_an_interrupted_run_is_resumed(interrupted):
    assert await decide(interrupted) == TEXTS[4:]
    assert [row[0] for row in rows_of(interrupted)] == ["text", *TEXTS]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"job": "a", "rows": 4, "failed": 0, "size": 9, "version": 1}, "from another release"),
        ({"job": "a", "size": 9, "version": 2, "checksum": 1}, "from another release"),
        ({"version": 4, "unknown": 1}, "from another release"),
        ({"job": "a"}, "damaged"),
        ([], "damaged"),
    ],
)
async def test_another_format_is_refused_with_the_remedy(interrupted, saved, cause):
    written = interrupted.read_bytes()
    interrupted.with_name("out.csv.progress").write_text(json.dumps(saved))
    with pytest.raises(BadFile, match=f"{cause}.*--overwrite"):
        await decide(interrupted)
    assert interrupted.read_bytes() == written
