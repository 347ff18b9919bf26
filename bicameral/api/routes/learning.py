"""The routes by which a task earns trust and learns from use: certify, review and feedback."""

from typing import Annotated, Self

from fastapi import APIRouter, Query, Request
from pydantic import ConfigDict, model_validator
from pydantic_core import from_json
from starlette.responses import JSONResponse, Response

from bicameral.api.auth import is_admin
from bicameral.api.body import body_schema, known_query, read_body
from bicameral.api.dialects.decision_fields import Fields
from bicameral.api.graph import Graph
from bicameral.api.routes.tasks import Name, Number, read_fields
from bicameral.api.uploads import QueryColumns, RowsRequest, for_task, read_upload
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest
from bicameral.schemas import tasks as replies
from bicameral.schemas.promise import Budget
from bicameral.tasks.registry.registry import Registry


class FeedbackRequest(Fields):
    model_config = ConfigDict(extra="forbid")

    id: str
    label: str | bool | int | list[str | bool | int] | None = None
    skip: bool = False

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.skip == (self.label is not None):
            raise BadRequest("give either a label or skip: true", "label")
        return self


def _budget(query: dict[str, str | None]) -> Budget:
    fields = {}
    for key, text in query.items():
        try:
            fields[key] = None if text is None else from_json(text)
        except ValueError:
            raise BadRequest('must be JSON, such as 0.05 or {"true": 0.8}', key) from None
    return validate(Budget, fields)


def learning_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(tags=["tasks"], dependencies=[known_query])

    @routes.post(
        "/v1/tasks/{name}/versions/{version}/certify",
        openapi_extra=body_schema(RowsRequest),
        response_model=replies.Certification,
        responses={202: {"model": replies.Job}},
    )
    async def certify(
        name: Name,
        version: Number,
        request: Request,
        columns: QueryColumns,
        max_error: str | None = None,
        min_recall: str | None = None,
        wait: bool = True,
    ) -> Response:
        """Find what can be accepted within the budget, on the test set and the audits.

        The body's rows join the test set. `max_error` and `min_recall`, as JSON, change the budget.
        With `wait=false`, the reply is 202 and the job.
        """
        asked = _budget({"max_error": max_error, "min_recall": min_recall})
        body, upload = await read_body(request, config.max_body_bytes), None
        if body.strip() not in (b"", b"{}"):
            upload = await read_upload(request, body, config, await for_task(columns, graph, name))
        elif columns != Columns():
            raise BadRequest("columns are for a file, and there is none", "query")
        if not wait:
            job = await graph.registry(Registry.start_certifying, name, version, upload, asked)
            return JSONResponse(job.model_dump(), 202)
        found = await graph.registry(Registry.certify, name, version, upload, asked)
        return JSONResponse(found.model_dump(exclude_unset=True))

    @routes.get("/v1/tasks/{name}/review")
    async def review(
        name: Name, limit: Annotated[int, Query(ge=1, le=1000)] = 50
    ) -> replies.ReviewQueue:
        """Decisions and texts that wait for a label: the audits in order, then the most useful."""
        await graph.log.flush()
        return await graph.registry(Registry.review, name, limit)

    @routes.post("/v1/feedback", openapi_extra=body_schema(FeedbackRequest))
    async def feedback(request: Request) -> replies.Feedback:
        """Label what `review` lists, or a logged decision. It becomes a row of its task."""
        asked = validate(FeedbackRequest, await read_fields(request, config))
        await graph.log.flush()
        reply = await graph.registry(Registry.feedback, asked.id, asked.label, is_admin(request))
        if reply.task_version and reply.agreed is not None and reply.previous_label is None:
            graph.metrics.record_feedback(reply.task, reply.task_version, reply.agreed)
        return reply

    return routes
