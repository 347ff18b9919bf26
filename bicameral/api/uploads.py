"""Reads labelled rows from a request: JSON, or a file as a form's part or as the whole body."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from pydantic import ConfigDict, Field
from starlette.datastructures import UploadFile
from starlette.requests import Request

from bicameral.api.body import is_form, parse_object, parsed_form
from bicameral.api.dialects.decision_fields import Fields
from bicameral.api.dialects.states import read_state, truncated_state
from bicameral.api.images import ImageLoader
from bicameral.api.limits import check_parts
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.data.bad_rows import Fault
from bicameral.data.columns import Columns
from bicameral.data.label_values import one_label
from bicameral.data.sources import Source
from bicameral.data.tables import inflates_past
from bicameral.errors import BadFile, BadRequest, TooLarge, Unavailable
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.rows.files import rows_in
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.text import task_text

T = TypeVar("T")

_MAX_INFLATION = 4
"""A compressed file's contents may be this many times `max_body_bytes`."""
_QUERY_FOR_FLAG = {
    "--state-column": "?state_column",
    "--label-column": "?label_column",
    "--rows-key": "?rows_key",
    "--sheet": "?sheet",
    "--encoding": "?encoding",
    "--no-header": "?header=false",
}


class RowFields(Fields):
    state: Any
    label: Any


class RowsRequest(Fields):
    model_config = ConfigDict(extra="forbid")

    rows: Annotated[list[RowFields], Field(min_length=1, max_length=MAX_ROWS)]


async def _columns(
    request: Request,
    state_column: Annotated[list[str] | None, Query()] = None,
    label_column: str | None = None,
    header: bool = True,
    rows_key: str | None = None,
    truncate_state: Annotated[int | None, Query(ge=1)] = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Columns:
    for key in request.query_params.keys() - {"state_column"}:
        if len(set(request.query_params.getlist(key))) > 1:
            raise BadRequest("takes one value, and was given several", key[:100])
    named = tuple(filter(None, state_column or ()))
    return Columns(
        state=named,
        label=label_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )


QueryColumns = Annotated[Columns, Depends(_columns)]


async def read_upload(request: Request, body: bytes, config: Config, columns: Columns) -> Upload:
    """Its rows in order, with repeats. Those that cannot be read are refused, or skipped."""
    return (await read_unchecked(request, body, config, columns)).checked()


async def read_unchecked(request: Request, body: bytes, config: Config, columns: Columns) -> Upload:
    """Keeps the bad rows in `faults`, so that one error can list them with those a task refuses."""
    fields = None if is_form(request) else await asyncio.to_thread(_json_fields, request, body)
    if fields is None:
        limit = _MAX_INFLATION * config.max_body_bytes
        upload, name = await read_file(
            request, body, config, lambda path: rows_in(path, columns, limit)
        )
        upload = replace(upload, file_name=name)
    elif columns != Columns(truncate=columns.truncate, skip_bad_rows=columns.skip_bad_rows):
        problem = "columns, sheet and encoding are for a file; JSON rows have state and label"
        raise BadRequest(problem, "query")
    else:
        upload = await _from_json(fields, config, columns)
    if columns.truncate:
        upload.report["truncated"] = sum(row.truncated for row in upload.rows)
    return upload


async def read_file(
    request: Request, body: bytes, config: Config, read: Callable[[Path], T]
) -> tuple[T, str]:
    """Runs `read` in a thread, on a copy of the request's file. Gives the file's name too."""
    name = "the file"
    try:
        if is_form(request):
            async with parsed_form(request, body) as form:
                parts = [part for _, part in form.multi_items()]
                if len(parts) != 1 or not isinstance(file := parts[0], UploadFile):
                    problem = "a form must have one part, a file; columns go in the query"
                    raise BadRequest(problem, "body")
                body, name = await file.read(), file.filename or name
        result = await asyncio.to_thread(_from_file, body, name, config.max_body_bytes, read)
        return result, name[:200]
    except OSError as error:
        problem = f"the file cannot be held in a temporary folder: {error.strerror}"
        raise Unavailable(problem) from None


def _json_fields(request: Request, body: bytes) -> dict[str, Any] | None:
    """None for a file. curl sends both as a form, so the content type alone does not tell."""
    if request.headers.get("content-type", "").partition(";")[0].strip() == "application/json":
        is_list = body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        return None if is_list else parse_object(body)
    with suppress(BadRequest):
        if "rows" in (fields := parse_object(body)):
            return fields
    return None


async def _from_json(fields: dict[str, Any], config: Config, columns: Columns) -> Upload:
    rows, faults, images = [], [], ImageLoader(config.media)
    for index, row in enumerate((await asyncio.to_thread(validate, RowsRequest, fields)).rows):
        origin, field = f"rows[{index}]", f"rows[{index}].state"
        check_parts({field: row.state}, [field])
        await asyncio.sleep(0)  # Decisions go on between the rows.
        try:
            state = await read_state(row.state, images, field)
            kept = truncated_state(state, columns.truncate)
            text = task_text(kept, field)
            rows.append(NewRow(text, one_label(row.label), origin, kept != state, index))
        except BadRequest as error:
            faults.append(Fault(index, error.param or origin, error.message))
        except ValueError as error:
            faults.append(Fault(index, origin, str(error)))
    return Upload(rows, {}, faults, columns.skip_bad_rows)


def _from_file(data: bytes, name: str, max_bytes: int, read: Callable[[Path], T]) -> T:
    suffix = Source(Path(PurePosixPath(name).name or "upload")).suffix
    with TemporaryDirectory(prefix="bicameral-") as folder:
        path = Path(folder, "upload" + (suffix[:10] if suffix[1:].isalnum() else ""))
        path.write_bytes(data)
        if inflates_past(Source(path), limit := _MAX_INFLATION * max_bytes):
            raise TooLarge(f"the file inflates past the limit of {limit} bytes", "body")
        try:
            return read(path)
        except BadFile as error:
            flags = "|".join(_QUERY_FOR_FLAG)
            message = re.sub(f"(?<= )({flags})", lambda m: _QUERY_FOR_FLAG[m[0]], error.message)
            raise BadRequest(message.replace(str(path), name[:200]), "body") from None
