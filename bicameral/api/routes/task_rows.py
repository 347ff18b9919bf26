"""The routes of a task's labelled rows, its test set and its unlabelled texts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response, StreamingResponse

from bicameral.api.body import body_schema, read_body
from bicameral.api.graph import Graph
from bicameral.api.routes.tasks import Name
from bicameral.api.uploads import (
    QueryColumns,
    RowsRequest,
    TextsRequest,
    for_task,
    read_file,
    read_texts,
    read_unchecked,
    read_upload,
)
from bicameral.config.server import Config
from bicameral.data.preview import Preview, preview_at
from bicameral.data.spreadsheet import BYTE_ORDER_MARK, csv_line
from bicameral.errors import BadRequest
from bicameral.schemas import tasks as replies
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.rows.export import HEADER, TEXT_HEADER, exported_line

_MAX_PAGE = 1000
_DEFAULT_PAGE = 100
_MAX_ID = (1 << 63) - 1
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}

RowId = Annotated[int, Path(ge=1, le=_MAX_ID)]
ReadPage = Callable[[int, int, int | None], Awaitable[replies.Page[Any]]]
"""Takes `after`, `limit` and `task_id`."""


class PageQuery(BaseModel):
    after: Annotated[int, Field(ge=0, le=_MAX_ID)] = 0
    limit: Annotated[int | None, Field(ge=1, le=_MAX_PAGE)] = None
    format: Literal["csv", "jsonl"] | None = None
    task_id: Annotated[int | None, Field(ge=1, le=_MAX_ID)] = None


def row_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(prefix="/v1/tasks", tags=["tasks"])

    @routes.post("/preview")
    async def preview_file(
        request: Request,
        header: bool = True,
        rows_key: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> Preview:
        """A file's columns, its first rows, and a guess at the text and the label. None is kept."""
        body = await read_body(request, config.max_body_bytes)
        read = partial(
            preview_at, header=header, rows_key=rows_key, sheet=sheet, stated_encoding=encoding
        )
        return (await read_file(request, body, config, read))[0]

    @routes.post("/{name}/rows", openapi_extra=body_schema(RowsRequest))
    async def add_rows(name: Name, request: Request, columns: QueryColumns) -> replies.RowsAdded:
        """Add rows, as JSON or as a file: all of them or none. A known text gets its new label."""
        body = await read_body(request, config.max_body_bytes)
        upload = await read_unchecked(request, body, config, await for_task(columns, graph, name))
        return await graph.registry(Registry.add_rows, name, upload)

    @routes.get("/{name}/rows", response_model=replies.Page[replies.StoredRow])
    async def get_rows(name: Name, page: Annotated[PageQuery, Query()]) -> Response:
        """A page of rows, with the `after` of the next. With `format`, all of them as a file.

        With the `task_id` of an earlier page, it is 409 if another task has taken the name.
        """
        return await _listed(lambda *paging: graph.registry(Registry.get_rows, name, *paging), page)

    @routes.delete("/{name}/rows/{id}")
    async def delete_row(name: Name, id: RowId) -> replies.Deleted:
        await graph.registry(Registry.delete_row, name, id)
        return replies.Deleted(id=id)

    @routes.post("/{name}/test_rows", openapi_extra=body_schema(RowsRequest))
    async def add_test_rows(
        name: Name, request: Request, columns: QueryColumns
    ) -> replies.RowsAdded:
        """Add rows to the test set, without certifying."""
        body = await read_body(request, config.max_body_bytes)
        upload = await read_upload(request, body, config, await for_task(columns, graph, name))
        return await graph.registry(Registry.add_test_rows, name, upload)

    @routes.get("/{name}/test_rows", response_model=replies.Page[replies.StoredTestRow])
    async def get_test_rows(name: Name, page: Annotated[PageQuery, Query()]) -> Response:
        """The test set, in pages or as a file, as for the rows."""
        return await _listed(
            lambda *paging: graph.registry(Registry.get_test_rows, name, *paging), page
        )

    @routes.delete("/{name}/test_rows")
    async def delete_test_rows(name: Name) -> replies.DeletedRows:
        """Delete the whole test set. Certificates stay in force."""
        return replies.DeletedRows(
            deleted=await graph.registry(Registry.delete_test_rows, name, None)
        )

    @routes.delete("/{name}/test_rows/{id}")
    async def delete_test_row(name: Name, id: RowId) -> replies.Deleted:
        await graph.registry(Registry.delete_test_rows, name, id)
        return replies.Deleted(id=id)

    @routes.post("/{name}/texts", openapi_extra=body_schema(TextsRequest))
    async def add_texts(
        name: Name, request: Request, columns: QueryColumns, sample: bool = False
    ) -> replies.TextsAdded:
        """Add unlabelled texts to the pool. `sample` declares them a random sample of traffic."""
        body = await read_body(request, config.max_body_bytes)
        upload, is_sample = await read_texts(request, body, config, columns)
        return await graph.registry(Registry.add_texts, name, upload, sample or is_sample)

    @routes.get("/{name}/texts", response_model=replies.Page[replies.StoredText])
    async def get_texts(name: Name, page: Annotated[PageQuery, Query()]) -> Response:
        """The uploaded texts, in pages or as a file, as for the rows."""
        return await _listed(
            lambda *paging: graph.registry(Registry.get_texts, name, *paging), page, TEXT_HEADER
        )

    @routes.delete("/{name}/texts")
    async def delete_texts(name: Name) -> replies.DeletedRows:
        """Delete all the uploaded texts, with the audits that were drawn from them."""
        return replies.DeletedRows(deleted=await graph.registry(Registry.delete_texts, name, None))

    @routes.delete("/{name}/texts/{id}")
    async def delete_text(name: Name, id: RowId) -> replies.Deleted:
        await graph.registry(Registry.delete_texts, name, id)
        return replies.Deleted(id=id)

    return routes


async def _listed(read: ReadPage, asked: PageQuery, header: Sequence[str] = HEADER) -> Response:
    if (format := asked.format) is None:
        page = await read(asked.after, asked.limit or _DEFAULT_PAGE, asked.task_id)
        return JSONResponse(page.model_dump())
    if asked.limit:
        raise BadRequest("an export has all the rows", "limit")

    async def lines(page: replies.Page[Any]) -> AsyncIterator[bytes]:
        if format == "csv":
            yield BYTE_ORDER_MARK + csv_line(header)
        while True:
            yield b"".join(_line(row, format) for row in page.rows)
            if page.next is None:
                return
            page = await read(page.next, _MAX_PAGE, page.task_id)

    first = await read(asked.after, _MAX_PAGE, asked.task_id)
    headers = {"content-disposition": f'attachment; filename="rows.{format}"'}
    return StreamingResponse(lines(first), 200, headers, _MEDIA_TYPES[format])


def _line(row: replies.StoredRow | replies.StoredText, format: str) -> bytes:
    if format == "csv":
        label = row.label if isinstance(row, replies.StoredRow) else None
        return exported_line(row.id, row.state, label)
    return row.model_dump_json().encode() + b"\n"
