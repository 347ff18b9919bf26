import json
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicameral.data.preview import preview
from bicameral.data.tables import Table
from bicameral.errors import BadFile
from bicameral.tasks.fitting.metrics import error_by_coverage, outcomes

ROWS = [["1", "Late, cold, and wet", "delivery"], ["2", "Paid once, twice, thrice", "billing"]]
ROWS.append(["3", "Lost, I think, again", "delivery"])
NAMES = ["No", "Message", "Team"]


def joined(delimiter, rows):
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", joined(";", [NAMES, *ROWS])),
        ("a.csv", joined(";", [["Export, March", "", ""], ["", "", ""], NAMES, *ROWS])),
        ("a.tsv", joined("\t", [["Export"], NAMES, *ROWS])),
        ("a.tsv", joined("\t", [["Exported", "on", "2024-05-01"], [], NAMES, *ROWS])),
        ("a.json", json.dumps({"data": [dict(zip(NAMES, row, strict=True)) for row in ROWS]})),
    ],
)
def test_the_header_is_found_unnamed_and_the_columns_are_guessed(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    found = preview(Table(path))
    assert (found.columns, found.rows) == (NAMES, ROWS)
    assert (found.state_column, found.label_column) == ("Message", "Team")


def test_of_several_sheets_the_longest_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b", "c", "d"]] * 40:
        book.active.append(row)
    rows = book.create_sheet()
    for row in [NAMES, *ROWS * 20]:
        rows.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert preview(Table(path)).columns == NAMES


def test_with_no_header_the_first_row_is_a_row(tmp_path):
    (path := tmp_path / "a.tsv").write_text(joined("\t", ROWS))
    found = preview(Table(path, header=False))
    assert (found.rows, found.state_column, found.label_column) == (ROWS, "column 2", "column 3")


@pytest.mark.parametrize("text", ["", "text,label\n", "[]"])
def test_a_file_with_no_rows_is_refused(tmp_path, text):
    (path := tmp_path / "a").write_text(text)
    with pytest.raises(BadFile, match="has no rows"):
        preview(Table(path))


PIECES = ["text", "a", "1", " ", "\t", "\n", ",", ";", '"', "\0", "é", "{", "}", "[", "]", '"a":']


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(["a", "a.csv", "a.jsonl"]))
def test_any_file_is_shown_or_refused_with_a_cause(tmp_path_factory, pieces, name):
    (path := tmp_path_factory.getbasetemp() / name).write_text("".join(pieces))
    for header in (True, False):
        with suppress(BadFile):
            found = preview(Table(path, header))
            assert {len(row) for row in found.rows} == {len(found.columns)}


def test_error_against_coverage_takes_the_surest_first_and_never_splits_a_tie():
    top = np.array([0.6, 0.9, 0.8, 0.8])
    points = error_by_coverage(*outcomes(np.stack([top, 1 - top], 1), np.array([1, 0, 0, 1])))
    assert [tuple(one.values()) for one in points] == [(0.25, 0), (0.75, 1 / 3), (1, 0.5)]
