"""Reads labelled rows from a request: JSON, or a file as a form's part or as the whole body."""

import asyncio
from contextlib import suppress
from io import BytesIO
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from zipfile import BadZipFile, ZipFile

from pydantic import ConfigDict, Field
from starlette.datastructures import UploadFile
from starlette.requests import Request

from bicameral.api.body import is_form, parse_object, parsed_form
from bicameral.api.dialects.decision_fields import Fields, as_text, read_state
from bicameral.api.images import ImageLoader
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.data.questions import Columns
from bicameral.errors import BadFile, BadRequest, TooLarge, Unavailable
from bicameral.tasks.embeddings import task_text
from bicameral.tasks.files import rows_in
from bicameral.tasks.settings import MAX_ROWS, NewRow

_MAX_INFLATION = 4
"""A workbook's contents may be this many times `max_body_bytes`."""


class RowFields(Fields):
    state: Any
    label: str | bool | int


class RowsRequest(Fields):
    model_config = ConfigDict(extra="forbid")

    rows: Annotated[list[RowFields], Field(min_length=1, max_length=MAX_ROWS)]


async def read_rows(
    request: Request, body: bytes, config: Config, columns: Columns
) -> list[NewRow]:
    try:
        return await _read_rows(request, body, config, columns)
    except OSError as error:
        raise Unavailable(
            f"the file cannot be held in a temporary folder: {error.strerror}"
        ) from None


async def _read_rows(
    request: Request, body: bytes, config: Config, columns: Columns
) -> list[NewRow]:
    name = "the file"
    if is_form(request):
        async with parsed_form(request, body) as form:
            parts = [part for _, part in form.multi_items()]
            if len(parts) != 1 or not isinstance(file := parts[0], UploadFile):
                raise BadRequest(
                    "a form must have one part, a file; columns go in the query", "body"
                )
            body, name = await file.read(), file.filename or name
    elif (fields := await asyncio.to_thread(_json_fields, request, body)) is not None:
        if columns != Columns():
            raise BadRequest("columns are for a file; JSON rows have state and label", "query")
        return await _from_json(fields, config)
    return await asyncio.to_thread(_from_file, body, name, columns, config.max_body_bytes)


def _json_fields(request: Request, body: bytes) -> dict[str, Any] | None:
    """None for a file. curl sends both as a form, so the content type alone does not tell."""
    if request.headers.get("content-type", "").partition(";")[0].strip() == "application/json":
        return parse_object(body)
    with suppress(BadRequest):
        if "rows" in (fields := parse_object(body)):
            return fields
    return None


async def _from_json(fields: dict[str, Any], config: Config) -> list[NewRow]:
    rows, images = [], ImageLoader(config.media)
    for index, row in enumerate((await asyncio.to_thread(validate, RowsRequest, fields)).rows):
        field = f"rows[{index}].state"
        text = task_text(await read_state(row.state, images, field), field)
        rows.append(NewRow(text, as_text(row.label), f"rows[{index}]"))
    return rows


def _from_file(data: bytes, name: str, columns: Columns, max_bytes: int) -> list[NewRow]:
    with suppress(BadZipFile), ZipFile(BytesIO(data)) as workbook:
        if sum(part.file_size for part in workbook.infolist()) > (
            limit := _MAX_INFLATION * max_bytes
        ):
            raise TooLarge(f"the workbook inflates past the limit of {limit} bytes", "body")
    suffix = PurePosixPath(name).suffix
    with TemporaryDirectory(prefix="bicameral-") as folder:
        path = Path(folder, "upload" + (suffix[:10] if suffix[1:].isalnum() else ""))
        path.write_bytes(data)
        try:
            return rows_in(path, columns)
        except BadFile as error:
            raise BadRequest(error.message.replace(str(path), name[:200]), "body") from None
