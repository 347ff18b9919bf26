"""The paths, queries and bodies of the client's requests."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote

from bicameral.client.inputs import labelled_rows, plain, unlabelled_texts
from bicameral.errors import BadFile, BadRequest

Json = dict[str, Any]
Rows = Path | str | Iterable[Any]
"""A file's path, pairs of a text and its label, dicts, or a DataFrame."""


class FileFields(TypedDict, total=False):
    """How rows are read."""

    state_column: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    label_separator: str | None
    subject_column: str | None
    header: bool
    rows_key: str | None
    truncate_state: int | None
    sheet: str | None
    encoding: str | None
    skip_bad_rows: bool


def task_path(name: str, *steps: str | int) -> str:
    if "/" in name or not name.strip("."):
        raise BadRequest(f"{name[:100]!r} cannot be a task's name", "name")
    return "/".join(["/v1/tasks", quote(name, safe=""), *map(str, steps)])


def given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def plain_fields(fields: Mapping[str, Any]) -> Json:
    return {key: plain(value, key) for key, value in fields.items()}


def rows_request(rows: Rows | None, reading: FileFields, *, labelled: bool = True) -> Json:
    if unknown := reading.keys() - FileFields.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    params = given(reading)
    if rows is None:
        return {"params": params}
    if not (isinstance(rows, str | Path) or labelled):
        texts = unlabelled_texts(
            rows, params.pop("state_column", None), params.pop("subject_column", None)
        )
        return {"params": params, "json": {"texts": texts}}
    if not isinstance(rows, str | Path):
        listed = labelled_rows(
            rows,
            params.pop("state_column", None),
            params.pop("label_column", None),
            params.pop("subject_column", None),
        )
        return {"params": params, "json": {"rows": listed}}
    try:
        return {"params": params, "files": {"file": (Path(rows).name, Path(rows).read_bytes())}}
    except OSError as error:
        raise BadFile(f"cannot read {rows}: {error.strerror}") from None
