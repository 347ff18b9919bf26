"""Reads labelled rows from a request: JSON, or a file as a form's part or as the whole body."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from pydantic import ConfigDict, Field
from starlette.datastructures import UploadFile
from starlette.requests import Request

from bicameral.api.body import is_form, parse_object, parsed_form
from bicameral.api.body_guard import LARGE_BODY
from bicameral.api.dialects.decision_fields import Fields
from bicameral.api.dialects.states import read_state, truncated_state
from bicameral.api.graph import Graph
from bicameral.api.images import ImageLoader
from bicameral.api.limits import check_parts
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.data.bad_rows import Fault
from bicameral.data.bounded import read_bounded
from bicameral.data.columns import Columns
from bicameral.data.label_values import one_label
from bicameral.data.several_labels import is_list, label_set
from bicameral.data.sources import PACKED, Source
from bicameral.data.subjects import subjects_in
from bicameral.data.uploaded import read_uploaded
from bicameral.errors import BadRequest, Unavailable
from bicameral.schemas.settings import MAX_ROWS, MAX_TEXTS
from bicameral.tasks.rows.files import rows_in
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.text import task_text

T = TypeVar("T")

_MAX_INFLATION = 4
"""A compressed file's contents may be this many times `max_body_bytes`."""
_MAX_MEMORY = 16
"""Reading a file may take this many times `max_body_bytes`."""
FILES_AT_ONCE = 2


class RowFields(Fields):
    state: Any
    label: Any
    subject: Any = None


class RowsRequest(Fields):
    model_config = ConfigDict(extra="forbid")

    rows: Annotated[list[RowFields], Field(min_length=1, max_length=MAX_ROWS)]


class TextsRequest(Fields):
    model_config = ConfigDict(extra="forbid")

    texts: Annotated[list[Any], Field(min_length=1, max_length=MAX_TEXTS)]
    """Each is a state, or an object that has just `state` and `subject`."""
    sample: bool = False


async def _columns(
    request: Request,
    state_column: Annotated[list[str] | None, Query()] = None,
    label_column: Annotated[list[str] | None, Query()] = None,
    label_separator: str | None = None,
    subject_column: str | None = None,
    header: bool = True,
    rows_key: str | None = None,
    truncate_state: Annotated[int | None, Query(ge=1)] = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Columns:
    for key in request.query_params.keys() - {"state_column", "label_column"}:
        if len(set(request.query_params.getlist(key))) > 1:
            raise BadRequest("takes one value, and was given several", key[:100])
    named = tuple(filter(None, state_column or ()))
    return Columns(
        state=named,
        subject=subject_column or None,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    ).with_labels(label_column, label_separator)


QueryColumns = Annotated[Columns, Depends(_columns)]


async def for_task(columns: Columns, graph: Graph, name: str) -> Columns:
    """With the task's own columns, and labels read as its kind has them."""
    entries = (await graph.tasks.catalog()).entries
    if (entry := next((entry for entry in entries if entry.name == name), None)) is None:
        return columns
    return replace(columns.for_kind(entry.is_multilabel), remembered=entry.columns)


async def read_upload(request: Request, body: bytes, config: Config, columns: Columns) -> Upload:
    """Its rows in order, with repeats. Those that cannot be read are refused, or skipped."""
    return (await read_unchecked(request, body, config, columns)).checked()


async def read_unchecked(request: Request, body: bytes, config: Config, columns: Columns) -> Upload:
    """Keeps the bad rows in `faults`, so that one error can list them with those a task refuses."""
    if (fields := await _json_fields(request, body, "rows")) is None:
        return await _from_upload(request, body, config, columns, labelled=True)
    rows = (await asyncio.to_thread(validate, RowsRequest, fields)).rows
    return await _from_json(
        [(row.state, row.label, row.subject) for row in rows], config, columns, "rows"
    )


async def read_texts(
    request: Request, body: bytes, config: Config, columns: Columns
) -> tuple[Upload, bool]:
    """Rows with no label, and whether the JSON calls them a sample."""
    if columns != replace(columns, label=None, marks=(), label_separator=None):
        raise BadRequest("texts have no labels; send labelled ones as rows", "label_column")
    columns = replace(columns, is_multilabel=False)
    if (fields := await _json_fields(request, body, "texts")) is None:
        return (await _from_upload(request, body, config, columns, labelled=False)).checked(), False
    asked = await asyncio.to_thread(validate, TextsRequest, fields)
    given = [
        (one["state"], "", one["subject"])
        if isinstance(one, dict) and one.keys() == {"state", "subject"}
        else (one, "", None)
        for one in asked.texts
    ]
    upload = await _from_json(given, config, columns, "texts")
    return upload.checked(), asked.sample


async def _from_upload(
    request: Request, body: bytes, config: Config, columns: Columns, *, labelled: bool
) -> Upload:
    limit = _MAX_INFLATION * config.max_body_bytes
    read = partial(rows_in, columns=columns, max_characters=limit, labelled=labelled)
    upload, name = await read_file(request, body, config, read)
    return _with_truncated(replace(upload, file_name=name), columns)


def _with_truncated(upload: Upload, columns: Columns) -> Upload:
    if columns.truncate:
        upload.report["truncated"] = sum(row.truncated for row in upload.rows)
    return upload


async def read_file(
    request: Request, body: bytes, config: Config, read: Callable[[Path], T]
) -> tuple[T, str]:
    """Runs `read`, which must pickle, on a copy of the request's file. Gives its name too."""
    name = "the file"
    try:
        if is_form(request):
            async with parsed_form(request, body) as form:
                parts = [part for _, part in form.multi_items()]
                if len(parts) != 1 or not isinstance(file := parts[0], UploadFile):
                    problem = "a form must have one part, a file; columns go in the query"
                    raise BadRequest(problem, "body")
                body, name = await file.read(), file.filename or name
        suffix = Source(Path(PurePosixPath(name).name or "upload")).suffix
        with TemporaryDirectory(prefix="bicameral-") as folder:
            path = Path(folder, "upload" + (suffix[:10] if suffix[1:].isalnum() else ""))
            await asyncio.to_thread(path.write_bytes, body)
            name, limit = name[:200], config.max_body_bytes
            work = partial(read_uploaded, read, path, name, _MAX_INFLATION * limit)
            if len(body) < LARGE_BODY and not body.startswith(PACKED):
                return await asyncio.to_thread(work), name
            async with request.app.state.file_readers:
                return await read_bounded(work, len(body), _MAX_MEMORY * limit), name
    except OSError as error:
        problem = f"the file cannot be held in a temporary folder: {error.strerror}"
        raise Unavailable(problem) from None


async def _json_fields(request: Request, body: bytes, key: str) -> dict[str, Any] | None:
    """None for a file. curl sends both as a form, so the content type alone does not tell."""
    if is_form(request):
        return None
    if request.headers.get("content-type", "").partition(";")[0].strip() == "application/json":
        is_list = body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        return None if is_list else await asyncio.to_thread(parse_object, body)
    with suppress(BadRequest):
        if key in (fields := await asyncio.to_thread(parse_object, body)):
            return fields
    return None


async def _from_json(
    given: Sequence[tuple[Any, Any, Any]], config: Config, columns: Columns, key: str
) -> Upload:
    """`given` has each row's state, label and subject, and `key` is the field that they were in."""
    for_files = columns.named, columns.rows_key, columns.sheet, columns.encoding, not columns.header
    if any(for_files):
        problem = f"columns, sheet and encoding are for a file, and not for JSON {key}"
        raise BadRequest(problem, "query")
    separator = columns.label_separator
    read_label = partial(label_set, separator=separator) if columns.is_multilabel else one_label
    rows, faults, images = [], [], ImageLoader(config.media)
    subjects: list[tuple[str, str]] = []
    for index, (value, label, subject) in enumerate(given):
        origin = f"{key}[{index}]"
        field = f"{origin}.state" if key == "rows" else origin
        check_parts({field: value}, [field])
        await asyncio.sleep(0)  # Decisions go on between the rows.
        try:
            state = await read_state(value, images, field)
            kept = truncated_state(state, columns.truncate)
            row = NewRow(task_text(kept, field), read_label(label), origin, kept != state, index)
            subjects += [(row.state, one) for one in subjects_in(subject)]
            rows.append(row._replace(has_list=is_list(label)))
        except BadRequest as error:
            faults.append(Fault(index, error.param or origin, error.message))
        except ValueError as error:
            faults.append(Fault(index, origin, str(error)))
    upload = _with_truncated(
        Upload(rows, {}, faults, columns.skip_bad_rows, json_field=key, subjects=subjects), columns
    )
    return await asyncio.to_thread(upload.as_label_sets) if columns.is_multilabel else upload
