"""The routes of a task's labelled rows, its test set and its unlabelled texts."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import StrictBool, StrictInt, StrictStr
from starlette.responses import JSONResponse, Response, StreamingResponse

from bicameral.api.body import body_schema, known_query, read_body
from bicameral.api.graph import Graph
from bicameral.api.routes.task_data import Id
from bicameral.api.routes.tasks import Name, read_fields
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
from bicameral.config.types import Section
from bicameral.config.validation import validate
from bicameral.data.preview import Preview, WholeFile, preview_at, whole_file
from bicameral.data.spreadsheet import BYTE_ORDER_MARK, csv_line
from bicameral.errors import BadRequest
from bicameral.schemas import tasks as replies
from bicameral.schemas.data import MAX_PAGE, PageQuery
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.rows.export import HEADER, TEXT_HEADER, exported_line
from bicameral.tasks.store.import_queries import Target

_DEFAULT_PAGE = 100
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}

Asked = Annotated[PageQuery, Query()]


class RelabelRequest(Section):
    label: StrictStr | StrictBool | StrictInt | list[StrictStr | StrictBool | StrictInt]


def row_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(prefix="/v1/tasks", tags=["tasks"], dependencies=[known_query])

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

    @routes.post("/read")
    async def read_whole_file(request: Request, columns: QueryColumns) -> WholeFile:
        """All of a file's cells, and each row's text, so that a browser can have them answered."""
        body = await read_body(request, config.max_body_bytes)
        read = partial(whole_file, columns=columns, max_characters=config.max_body_bytes)
        return (await read_file(request, body, config, read))[0]

    @routes.post("/{name}/rows", openapi_extra=body_schema(RowsRequest))
    async def add_rows(
        name: Name, request: Request, columns: QueryColumns, new_labels: bool = True
    ) -> replies.RowsAdded:
        """Add rows, as JSON or as a file: all of them or none. A known text gets its new label.

        With `new_labels=false`, it is 409 if they would give the task a label that it lacks.
        """
        body = await read_body(request, config.max_body_bytes)
        upload = await read_unchecked(request, body, config, await for_task(columns, graph, name))
        return await graph.registry(Registry.add_rows, name, upload, new_labels)

    @routes.get("/{name}/rows", response_model=replies.Page[replies.StoredRow])
    async def get_rows(name: Name, page: Asked) -> Response:
        """A page of rows, with the `after` of the next. With `format`, all of them as a file.

        With the `task_id` of an earlier page, it is 409 if another task has taken the name.
        """
        return await _listed(graph, name, "rows", page)

    @routes.patch("/{name}/rows/{id}", openapi_extra=body_schema(RelabelRequest))
    async def relabel_row(name: Name, id: Id, request: Request) -> replies.StoredRow:
        """Change a row's label, or confirm it. Either way, it is no suspect from then on."""
        asked = validate(RelabelRequest, await read_fields(request, config))
        return await graph.registry(Registry.relabel_row, name, id, asked.label)

    @routes.delete("/{name}/rows/{id}")
    async def delete_row(name: Name, id: Id) -> replies.Deleted:
        """Erase a row's text from the task: its test set, pool, log and versions too."""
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
    async def get_test_rows(name: Name, page: Asked) -> Response:
        """The test set, in pages or as a file, as for the rows."""
        return await _listed(graph, name, "test_rows", page)

    @routes.delete("/{name}/test_rows")
    async def delete_test_rows(name: Name) -> replies.DeletedRows:
        """Delete the whole test set. Certificates stay in force."""
        return replies.DeletedRows(
            deleted=await graph.registry(Registry.delete_from, name, "test_rows", None)
        )

    @routes.delete("/{name}/test_rows/{id}")
    async def delete_test_row(name: Name, id: Id) -> replies.Deleted:
        await graph.registry(Registry.delete_from, name, "test_rows", id)
        return replies.Deleted(id=id)

    @routes.post("/{name}/texts", openapi_extra=body_schema(TextsRequest))
    async def add_texts(
        name: Name, request: Request, columns: QueryColumns, sample: bool = False
    ) -> replies.TextsAdded:
        """Add unlabelled texts to the pool. `sample` declares them a random sample of traffic."""
        body = await read_body(request, config.max_body_bytes)
        upload, is_sample = await read_texts(
            request, body, config, await for_task(columns, graph, name)
        )
        return await graph.registry(Registry.add_texts, name, upload, sample or is_sample)

    @routes.get("/{name}/texts", response_model=replies.Page[replies.StoredText])
    async def get_texts(name: Name, page: Asked) -> Response:
        """The uploaded texts, in pages or as a file, as for the rows."""
        return await _listed(graph, name, "texts", page)

    @routes.delete("/{name}/texts")
    async def delete_texts(name: Name) -> replies.DeletedRows:
        """Delete all the uploaded texts, with the audits that were drawn from them."""
        return replies.DeletedRows(
            deleted=await graph.registry(Registry.delete_from, name, "texts", None)
        )

    @routes.delete("/{name}/texts/{id}")
    async def delete_text(name: Name, id: Id) -> replies.Deleted:
        await graph.registry(Registry.delete_from, name, "texts", id)
        return replies.Deleted(id=id)

    return routes


async def _listed(graph: Graph, name: str, target: Target, asked: PageQuery) -> Response:
    async def read(query: PageQuery, limit: int) -> replies.Page[Any]:
        return await graph.registry(Registry.page, name, target, query, limit)

    if (format := asked.format) is None:
        return JSONResponse((await read(asked, asked.limit or _DEFAULT_PAGE)).model_dump())
    if asked.limit:
        raise BadRequest("an export has all the rows", "limit")

    async def lines(page: replies.Page[Any]) -> AsyncIterator[bytes]:
        if format == "csv":
            yield BYTE_ORDER_MARK + csv_line(TEXT_HEADER if target == "texts" else HEADER)
        while True:
            yield b"".join(_line(row, format) for row in page.rows)
            if page.next is None:
                return
            following = asked.model_copy(update={"after": page.next, "task_id": page.task_id})
            page = await read(following, MAX_PAGE)

    first = await read(asked, MAX_PAGE)
    headers = {"content-disposition": f'attachment; filename="rows.{format}"'}
    return StreamingResponse(lines(first), 200, headers, _MEDIA_TYPES[format])


def _line(row: replies.StoredRow | replies.StoredText, format: str) -> bytes:
    if format == "csv":
        label = row.label if isinstance(row, replies.StoredRow) else None
        return exported_line(row.id, row.state, label)
    return row.model_dump_json().encode() + b"\n"
