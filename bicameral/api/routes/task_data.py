"""The routes that look after a task's data: renaming, undoing, inspecting and erasing."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from bicameral.api.body import body_schema, known_query
from bicameral.api.graph import Graph
from bicameral.api.routes.tasks import Name, read_fields
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.schemas import data as replies
from bicameral.tasks.registry.registry import Registry

Id = Annotated[int, Path(ge=1, le=replies.MAX_ID)]


def data_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["tasks"], dependencies=[known_query])

    @routes.post("/tasks/{name}/labels/rename", openapi_extra=body_schema(replies.RenameRequest))
    async def rename_label(name: Name, request: Request) -> replies.Renamed:
        """Rename a label, or merge it into one that the task has."""
        asked = validate(replies.RenameRequest, await read_fields(request, config))
        return await graph.registry(Registry.rename_label, name, asked)

    @routes.get("/tasks/{name}/suspects")
    async def suspects(
        name: Name, limit: Annotated[int, Query(ge=1, le=replies.MAX_PAGE)] = 100
    ) -> replies.Suspects:
        """Rows whose label is probably wrong, the likeliest first."""
        return await graph.registry(Registry.suspects, name, limit)

    @routes.get("/tasks/{name}/clusters")
    async def clusters(
        name: Name, limit: Annotated[int, Query(ge=1, le=50)] = 10
    ) -> replies.Clusters:
        """Groups of unlabelled texts that fit no option, the most telling first."""
        await graph.log.flush()
        return await graph.registry(Registry.clusters, name, limit)

    @routes.get("/tasks/{name}/imports")
    async def list_imports(name: Name) -> replies.ImportList:
        """The uploads that can be undone, the oldest first."""
        return replies.ImportList(imports=await graph.registry(Registry.list_imports, name))

    @routes.delete("/tasks/{name}/imports/{id}")
    async def undo_import(name: Name, id: Id) -> replies.Undone:
        """Delete the rows that an upload added, and restore the labels that it changed."""
        return await graph.registry(Registry.undo_import, name, id)

    @routes.post("/erase", openapi_extra=body_schema(replies.EraseRequest))
    async def erase(request: Request) -> replies.Erased:
        """Erase a subject's texts, or those that contain some words, from every task."""
        asked = validate(replies.EraseRequest, await read_fields(request, config))
        await graph.log.flush()
        return await graph.registry(Registry.erase, asked)

    return routes
