"""The routes of a task's labelled rows, and of its test set."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response, StreamingResponse

from bicameral.api.body import body_schema, read_body
from bicameral.api.graph import Graph
from bicameral.api.routes.tasks import Name
from bicameral.api.uploads import QueryColumns, RowsRequest, read_file, read_unchecked, read_upload
from bicameral.config.server import Config
from bicameral.data.preview import Preview, preview
from bicameral.data.spreadsheet import BYTE_ORDER_MARK, csv_line
from bicameral.data.tables import Table
from bicameral.errors import BadRequest
from bicameral.tasks.rows.export import HEADER, exported_line

_MAX_PAGE = 1000
_DEFAULT_PAGE = 100
_MAX_ID = (1 << 63) - 1
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}

RowId = Annotated[int, Path(ge=1, le=_MAX_ID)]
ReadPage = Callable[[str, int, int, int | None], Awaitable[tuple[int | None, list[dict[str, Any]]]]]


class Page(BaseModel):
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
        found, _ = await read_file(
            request,
            body,
            config,
            lambda path: preview(Table(path, header, rows_key, sheet, encoding)),
        )
        return found

    @routes.post("/{name}/rows", openapi_extra=body_schema(RowsRequest))
    async def add_rows(name: Name, request: Request, columns: QueryColumns) -> dict[str, Any]:
        """Add rows, as JSON or as a file: all of them or none. A known text gets its new label."""
        body = await read_body(request, config.max_body_bytes)
        return await graph.registry.add_rows(
            name, await read_unchecked(request, body, config, columns)
        )

    @routes.get("/{name}/rows")
    async def get_rows(name: Name, page: Annotated[Page, Query()]) -> Response:
        """A page of rows, with the `after` of the next. With `format`, all of them as a file.

        With the `task_id` of an earlier page, it is 409 if another task has taken the name.
        """
        return await _listed(graph.registry.get_rows, name, page)

    @routes.delete("/{name}/rows/{id}")
    async def delete_row(name: Name, id: RowId) -> dict[str, Any]:
        await graph.registry.delete_row(name, id)
        return {"id": id, "deleted": True}

    @routes.post("/{name}/test_rows", openapi_extra=body_schema(RowsRequest))
    async def add_test_rows(name: Name, request: Request, columns: QueryColumns) -> dict[str, Any]:
        """Add rows to the test set, without certifying."""
        body = await read_body(request, config.max_body_bytes)
        upload = await read_upload(request, body, config, columns)
        return await graph.registry.add_test_rows(name, upload)

    @routes.get("/{name}/test_rows")
    async def get_test_rows(name: Name, page: Annotated[Page, Query()]) -> Response:
        """The test set, in pages or as a file, as for the rows."""
        return await _listed(graph.registry.get_test_rows, name, page)

    @routes.delete("/{name}/test_rows")
    async def delete_test_rows(name: Name) -> dict[str, int]:
        """Delete the whole test set. Certificates stay in force."""
        return {"deleted": await graph.registry.delete_test_rows(name, None)}

    @routes.delete("/{name}/test_rows/{id}")
    async def delete_test_row(name: Name, id: RowId) -> dict[str, Any]:
        await graph.registry.delete_test_rows(name, id)
        return {"id": id, "deleted": True}

    return routes


async def _listed(read: ReadPage, name: str, asked: Page) -> Response:
    if (format := asked.format) is None:
        size = asked.limit or _DEFAULT_PAGE
        task_id, page = await read(name, asked.after, size + 1, asked.task_id)
        following = page[size - 1]["id"] if len(page) > size else None
        return JSONResponse({"rows": page[:size], "next": following, "task_id": task_id})
    if asked.limit:
        raise BadRequest("an export has all the rows", "limit")

    async def lines(page: list[dict[str, Any]]) -> AsyncIterator[bytes]:
        if format == "csv":
            yield BYTE_ORDER_MARK + csv_line(HEADER)
        while page:
            yield b"".join(_line(row, format) for row in page)
            _, page = await read(name, page[-1]["id"], _MAX_PAGE, task_id)

    task_id, first = await read(name, asked.after, _MAX_PAGE, asked.task_id)
    headers = {"content-disposition": f'attachment; filename="rows.{format}"'}
    return StreamingResponse(lines(first), 200, headers, _MEDIA_TYPES[format])


def _line(row: dict[str, Any], format: str) -> bytes:
    if format == "csv":
        return exported_line(row["id"], row["state"], row["label"])
    return json.dumps(row, ensure_ascii=False).encode() + b"\n"
