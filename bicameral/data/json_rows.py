"""Rows of JSON: one object on each line, or a list of objects anywhere in a document."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from bicameral.data.labelling_tools import studio_rows
from bicameral.data.rows import SPARSE_ROWS, MissingColumns, Row, column_names
from bicameral.data.sources import FENCE, Source
from bicameral.errors import BadFile

_LINES = (".jsonl", ".ndjson")
_OPENING = re.compile(r"\s*(\{|\[\s*[{\]])")
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else name)
"""pandas and Python write NaN for a missing value."""


def is_json(source: Source) -> bool:
    with source.text() as file:
        opening = "".join(islice(filter(str.strip, _unfenced(file)), 2))
    return bool(_OPENING.match(opening)) or source.suffix in _LINES


def json_rows(source: Source, columns: Sequence[str], rows_key: str | None) -> Iterator[Row]:
    with source.text() as file:
        text = None if _has_a_row_on_each_line(source) else "".join(_unfenced(file))
        if text is None and rows_key is not None:
            raise BadFile(f"{source.path} has a row on each line, so --rows-key does not apply")
        if text is None:
            rows = _parsed_lines(source, _unfenced(file))
        else:
            listed = enumerate(_listed(source, text, columns, rows_key), 1)
            rows = (_row(source, number, cells) for number, cells in listed)
        for row in rows:
            yield from studio_rows(row, columns)


def _unfenced(lines: Iterable[str]) -> Iterator[str]:
    """Blanks the lines of the code fence that a chat model puts round JSON."""
    return ("\n" if FENCE.fullmatch(line) else line for line in lines)


def _has_a_row_on_each_line(source: Source) -> bool:
    with source.text() as file:
        lines = list(islice(filter(str.strip, _unfenced(file)), 2))
    try:
        json.loads(lines[0])
    except (ValueError, IndexError, RecursionError):
        return source.suffix in _LINES and not (lines and lines[0].lstrip().startswith("["))
    return len(lines) > 1


def _parsed_lines(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield _row(source, number, _DECODER.decode(line.lstrip("\ufeff")))
            except (ValueError, RecursionError) as error:
                yield Row(source.path, number, {}, problem=f"not one JSON object: {error}")


def _listed(source: Source, text: str, columns: Sequence[str], rows_key: str | None) -> list[Any]:
    path = source.path
    try:
        document = _DECODER.decode(text)
        lists = dict(_lists_of_objects(document)) if isinstance(document, dict) else {}
    except (ValueError, RecursionError) as error:
        raise BadFile(f"{path} is not JSON: {error}") from None
    if rows_key is not None:
        if rows_key not in lists:
            keys = ", ".join(map(repr, islice(lists, 30))) or "none"
            raise BadFile(f"{path} has no rows under --rows-key {rows_key!r}. It has: {keys}")
        return lists[rows_key]
    if isinstance(document, list):
        return document

    def fits(rows: list[Any]) -> bool:
        first = [Row(path, 1, cells) for cells in rows[:SPARSE_ROWS]]
        return all(any(row.has(column) for row in first) for column in columns)

    if source.suffix in _LINES and fits([document]):
        return [document]
    if not lists:
        return _transposed(document) or [document]
    fitting = [key for key, rows in lists.items() if fits(rows)]
    if len(fitting) > 1:
        keys = " and ".join(map(repr, fitting[:8]))
        raise BadFile(f"{path} has such rows under {keys}; choose with --rows-key")
    if not fitting:
        raise MissingColumns(path, list(column_names(max(lists.values(), key=len)[0])))
    return lists[fitting[0]]


def _transposed(document: Any) -> list[Any]:
    """The rows of a document that has a list for each column, or pandas' numbered values."""
    columns = document if isinstance(document, dict) else {}
    numbered = {
        key: {str(index): cell for index, cell in enumerate(one)} if isinstance(one, list) else one
        for key, one in columns.items()
    }
    first = next(iter(numbered.values()), None)
    if not isinstance(first, dict) or not all(map(str.isdecimal, first)):
        return []
    if not all(isinstance(one, dict) and one.keys() == first.keys() for one in numbered.values()):
        return []
    return [{key: one[index] for key, one in numbered.items()} for index in first]


def _lists_of_objects(value: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from ((f"{key}.{below}", rows) for below, rows in _lists_of_objects(inner))
        elif isinstance(inner, list) and inner and isinstance(inner[0], dict):
            yield key, inner


def _row(source: Source, number: int, cells: Any) -> Row:
    if not isinstance(cells, dict):
        return Row(source.path, number, {}, problem="not a JSON object")
    try:
        json.dumps(cells, ensure_ascii=False).encode()
    except UnicodeError:
        problem = "it has half of an escaped character, such as a cut emoji"
        return Row(source.path, number, cells, problem=problem)
    return Row(source.path, number, cells)
