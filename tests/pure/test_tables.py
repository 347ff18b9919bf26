import json

import openpyxl
import pytest

from bicameral.data.columns import Columns
from bicameral.data.questions import RowQuery, options_for
from bicameral.data.spreadsheet import as_cell
from bicameral.errors import BadFile

EXPECTED = [("Café, please", "drink"), ('Two\nlines; "quoted"', "food"), ("tea", "drink")]
CLEAN = 'text,label\n"Café, please",drink\n"Two\nlines; ""quoted""",food\ntea,drink\n'
JSON_LINES = "".join(
    json.dumps({"text": a, "label": b}, ensure_ascii=False) + "\n" for a, b in EXPECTED
)


def labelled(path, kind="choice", encoding=None):
    columns = Columns(encoding=encoding).found_in(path, labelled=True)
    query = RowQuery(kind, "?", options_for(kind, (), columns, path), columns)
    return [(columns.state_of(row), query.options[query.answer(row)]) for row in columns.rows(path)]


def saved(tmp_path, text, encoding="utf-8", name="rows.csv"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]
)
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",d", ";d").replace(",f", ";f").replace(",l", ";l"),
        CLEAN.replace(",d", "\td").replace(",f", "\tf").replace(",l", "\tl"),
        "Survey, 2026\n\n" + CLEAN + ",\n\n",
        CLEAN.replace("text,label", " TEXT , Label ").replace("tea,drink", "tea, DRINK "),
        CLEAN.replace("tea,drink", "tea,drink."),
        CLEAN.replace("tea", "text,label\ntea"),
        JSON_LINES,
        JSON_LINES.replace("}\n", "}\r\n\r\n"),
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(tmp_path, text, encoding):
    path = saved(tmp_path, text, encoding)
    assert labelled(path, encoding=encoding) == EXPECTED
    if encoding != "cp1252":  # One accented letter is too little to tell code pages apart.
        assert labelled(path) == EXPECTED


def test_a_workbook_with_notes_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["Survey"], [], ["Text", "Label"], EXPECTED[0], [], *EXPECTED[1:]]:
        sheet.append(row)
    book.save(tmp_path / "rows.xlsx")
    assert labelled(tmp_path / "rows.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("kind", "labels", "options"),
    [
        ("noul", ["Yes", "FALSE", "1"], ["true", "false", "true"]),
        ("score", ["0", "4.0", " 5"], ["0", "4", "5"]),
        ("choice", ["-1", "1", "A-", "A"], ["-1", "1", "A-", "A"]),
    ],
)
def test_labels_of_each_kind(tmp_path, kind, labels, options):
    path = saved(tmp_path, "text,label\n" + "".join(f"a,{label}\n" for label in labels))
    assert [option for _, option in labelled(path, kind)] == options


@pytest.mark.parametrize(
    ("text", "kind", "cause"),
    [
        ("text,label\na,x\nb, c,y\n", "choice", "row 3: it has more cells"),
        ('text,label\na,x\n"b,y\nc,z\n', "choice", "row 3: its quotes"),
        ("text,label\na,x\nb,\n", "choice", "row 3: label is empty"),
        ("text,label\na,yes\nb,maybe\n", "noul", "row 3: the label 'maybe'"),
        ("text,label\na,x\nb,X\n", "choice", "only the label 'x'"),
        ("text,label,answer\na,x,y\n", "choice", "both answer and label"),
        ("words,label\na,x\n", "choice", "text or state"),
        ("text,label\n", "choice", "no rows"),
        ("", "choice", "no rows"),
        ("text,label,\nhello, world,a\n", "choice", "row 2: it has more cells"),
        ('{"text": "\\ud83d", "label": "x"}\n', "choice", "row 1"),
        ('{"text": "a", "label": "x"}\n{"text"\n', "choice", "row 2: not one JSON object"),
    ],
)
def test_what_is_ambiguous_names_its_row_and_cause(tmp_path, text, kind, cause):
    with pytest.raises(BadFile, match=cause):
        labelled(saved(tmp_path, text), kind)


def test_only_what_would_run_as_a_formula_is_marked():
    cells = ["=A1", " +SUM(1)", "-2+3", "@x", "\t=1", "-2.5", -3, "a=b"]
    assert list(map(as_cell, cells)) == [
        "'=A1",
        "' +SUM(1)",
        "'-2+3",
        "'@x",
        "'\t=1",
        "-2.5",
        "-3",
        "a=b",
    ]


def texts(path):
    columns = Columns().found_in(path, labelled=False)
    return [row.get("text") for row in columns.rows(path)]


def test_a_data_row_is_never_taken_for_the_header(tmp_path):
    assert texts(saved(tmp_path, "id\ttext\n1\n2\tcall, text, or mail\n")) == [
        None,
        "call, text, or mail",
    ]
    assert texts(saved(tmp_path, "text\na\nText\n")) == ["a", "Text"]
    with pytest.raises(BadFile, match="Its columns are: 'message', 'channel'"):
        texts(saved(tmp_path, "message,channel\nhello,text\nbye,mail\n"))


def test_bytes_outside_the_stated_encoding_are_refused_and_not_garbled(tmp_path):
    (tmp_path / "rows.csv").write_bytes("text,label\ncafé,a\n".encode() + b"it\x92s,b\n")
    with pytest.raises(BadFile, match="is not text in utf-8; give --encoding"):
        labelled(tmp_path / "rows.csv", encoding="utf-8")
