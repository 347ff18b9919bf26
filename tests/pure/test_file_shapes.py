"""The shapes that exports and data sets come in."""

import gzip
import json

import openpyxl
import pytest

from bicameral.cli.directions.options import read_first_rows
from bicameral.data.columns import Columns
from bicameral.data.tables import Table
from bicameral.errors import BadFile
from tests.support.files import parquet

ROWS = [{"text": "Où est mon colis?", "label": "delivery"}, {"text": "Twice", "label": "billing"}]
PAIRS = [(row["text"], row["label"]) for row in ROWS]
CSV = "text,label\n" + "".join(f"{text},{label}\n" for text, label in PAIRS)
NESTED = [{"message": {"body": text}, "intent": label, "tags": []} for text, label in PAIRS]
TRACKER = """Summary,Labels,Labels,Description,Component
Hangs,a,b,It never ends.,reports
Locked,,,,accounts
"""


@pytest.fixture
def read(tmp_path):
    def pairs(name, data, labelled=True, **reading):
        (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        columns = Columns(**reading).found_in(path, labelled=labelled)
        if not labelled:
            return list(map(columns.state_of, columns.rows(path)))
        return [(columns.state_of(row), row.text(columns.label)) for row in columns.rows(path)]

    return pairs


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CSV.encode("cp1252")),
        ("a.json", json.dumps(ROWS).encode()),
        ("a.json", json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-16")),
        ("a.json", json.dumps({"name": "x", "data": {"rows": ROWS}}, indent=1).encode()),
        ("a.jsonl", json.dumps(ROWS).encode()),
        ("a.parquet", parquet(ROWS)),
        ("no suffix", parquet(ROWS)),
    ],
    ids=range(7),
)
def test_each_format_gives_the_same_rows(read, name, data, compress):
    assert (read(f"{name}.gz", gzip.compress(data)) if compress else read(name, data)) == PAIRS


@pytest.mark.parametrize(
    "data", [json.dumps({"name": "x", "sentences": NESTED}), parquet(NESTED)], ids="jp"
)
def test_nested_values_are_listed_and_named_with_dots(read, data):
    with pytest.raises(
        BadFile, match=r"'message\.body', 'intent'.*--state-column and --label-column"
    ):
        read("a", data)
    assert read("a", data, state=["message.body"], label="intent") == PAIRS


def test_rows_under_two_keys_need_a_choice(read):
    data = json.dumps({"train": ROWS, "test": ROWS[:1]})
    with pytest.raises(BadFile, match="'train' and 'test'; choose with --rows-key"):
        read("a.json", data)
    with pytest.raises(BadFile, match="It has: 'train', 'test'"):
        read("a.json", data, rows_key="dev")
    assert read("a.json", data, rows_key="test") == PAIRS[:1]


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv", "a.tsv"])
def test_a_table_with_no_header_keeps_its_first_row(read, tmp_path, name):
    data = "".join(("\t" if name == "a.tsv" else ",").join(pair) + "\n" for pair in PAIRS)
    if name == "a.xlsx":
        book = openpyxl.Workbook()
        for pair in PAIRS:
            book.active.append(pair)
        book.save(tmp_path / name)
        data = (tmp_path / name).read_bytes()
    with pytest.raises(BadFile, match="--no-header"):
        read(name, data)
    assert read(name, data, header=False, state=["1"], label="B") == PAIRS


def test_quotation_marks_in_a_tsv_are_text_unless_a_spreadsheet_wrote_them(read):
    texts = ['"Great product', 'the screen is only 5"', 'she said "never again" and left']
    plain = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert read("a.tsv", plain) == [(text, "x") for text in texts]
    quoted = 'text\tlabel\n"two\nlines, ""quoted"""\tx\nplain\ty\n'
    assert read("a.tsv", quoted) == [('two\nlines, "quoted"', "x"), ("plain", "y")]
    with pytest.raises(BadFile, match="row 2: its quotation mark may be text"):
        read("a.tsv", 'text\tlabel\n"Great\tx\nonly 5"\ty\n')


def test_a_tsv_of_one_column_keeps_its_commas(read):
    assert read("a.tsv", "text\nWhere, please?\nNo; way\n", False) == ["Where, please?", "No; way"]


def test_several_columns_make_one_text_beside_repeated_ones(read):
    found = read("a.csv", TRACKER, state=["Summary", "Description"], label="Component")
    assert found == [("Hangs\n\nIt never ends.", "reports"), ("Locked", "accounts")]
    with pytest.raises(BadFile, match=r"use 'Labels \(1\)' or 'Labels \(2\)'"):
        read("a.csv", TRACKER, state=["Summary"], label="Labels")
    assert read("a.csv", TRACKER, False, state=["Summary", "labels (2)"]) == [
        "Hangs\n\nb",
        "Locked",
    ]


@pytest.mark.parametrize(
    ("data", "reading", "cause"),
    [
        (CSV, {"rows_key": "a"}, "--rows-key does not apply"),
        (json.dumps(ROWS), {"header": False}, "--no-header does not apply"),
        (json.dumps([*ROWS, 7]), {}, "row 3: not a JSON object"),
        (json.dumps(ROWS)[:-3], {}, "is not JSON"),
        (gzip.compress(CSV.encode())[:-9], {}, "cannot read"),
        (parquet(ROWS)[:-9], {}, "cannot be read as Parquet"),
        (
            CSV,
            {"label": "team"},
            "no column team. Its columns are: 'text', 'label'.*--label-column",
        ),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_names_its_cause(read, data, reading, cause):
    with pytest.raises(BadFile, match=cause):
        read("a", data, **reading)


def test_the_directions_commands_take_other_column_names(tmp_path):
    (path := tmp_path / "a.parquet").write_bytes(parquet(NESTED))
    with pytest.raises(BadFile, match="--column question=COLUMN"):
        read_first_rows(Table(path), None, None, ["question"])
    rows = read_first_rows(Table(path), ["question=message.body"], 1, ["question"], "answer")
    assert [row.cells for row in rows] == [{"question": PAIRS[0][0], "answer": None}]


@pytest.mark.parametrize(
    "text",
    [
        'text\tlabel\tnote\n"Hello there\ta\tcheck\nThe screen is 27"\tb\nx\tc\n',
        'text\tlabel\n"Hello there\ta\t\nsize 5"\tb\t\n',
        'text\tlabel\t\n"Hello there\ta\nsize 5"\tb\n',
    ],
)
def test_uneven_tsv_rows_are_not_joined_by_their_quotation_marks(read, text):
    with pytest.raises(BadFile, match="row 2: its quotation mark"):
        read("a.tsv", text)


def test_a_quoted_tsv_cell_may_hold_tabs_and_lines(read):
    text = 'label\ttext\na\t"Line one\nb\tline ""two"" here"\nc\tx\n'
    assert read("a.tsv", text) == [('Line one\nb\tline "two" here', "a"), ("x", "c")]
    assert read("a.tsv", 'text\tlabel\n"Error\n\tat main"\ta\n') == [("Error\n\tat main", "a")]


def test_with_no_header_a_line_is_not_cut_at_its_comma(read):
    lines, reading = ["Hello, my card is lost", "Thanks, that worked"], {"header": False}
    assert read("a.txt", "\n".join(lines), False, state=["1"], **reading) == lines
    with pytest.raises(BadFile, match="row 3: it has 1 of the first row's 2 cells"):
        read("a.csv", "\n".join([*lines, "plain"]), False, state=["1"], **reading)


@pytest.mark.parametrize(
    "document",
    [
        {"text": "An export", "label": "none", "rows": ROWS},
        {key: [row[key] for row in ROWS] for key in ("text", "label")},
        {key: dict(enumerate(row[key] for row in ROWS)) for key in ("text", "label")},
    ],
)
def test_a_whole_document_is_not_taken_for_one_row(read, document):
    assert read("a.json", json.dumps(document)) == PAIRS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_control_characters_do_not_make_a_file_binary(read, encoding):
    line = "\x1b[31mERROR\x1b[0m: the café's build failed"
    assert read("a.csv", f"text,label\n{line},a\n".encode(encoding)) == [(line, "a")]


def test_text_that_looks_binary_is_read_in_a_stated_encoding(read):
    line = "\x1b[31mERROR\x1b[0m: the café's build failed"
    data = f"text,label\n{line},a\n".encode("cp1252")
    with pytest.raises(BadFile, match="give --encoding"):
        read("a.csv", data)
    assert read("a.csv", data, encoding="cp1252") == [(line, "a")]


def test_a_repeated_column_with_a_usual_name_is_passed_over(read):
    assert read("a.csv", "text,State,State,label\nhi,NY,CA,a\n") == [("hi", "a")]


def test_the_first_json_row_may_lack_one_of_several_text_columns(read):
    rows = [{"body": "x", "label": "a"}, {"subject": "s", "body": "y", "label": "b"}]
    found = read("a.json", json.dumps({"data": rows}), state=["subject", "body"])
    assert found == [("x", "a"), ("s\n\ny", "b")]
