"""The routes of tasks and their versions. The registry does the work."""

import asyncio
import base64
import json
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Request
from pydantic import Base64Bytes, BaseModel, Field, StrictBool

from bicameral.api.body import body_schema, known_query, parse_object, read_body
from bicameral.api.graph import Graph
from bicameral.config.server import Config
from bicameral.config.types import Section
from bicameral.config.validation import validate
from bicameral.data.label_values import one_label
from bicameral.data.several_labels import label_set
from bicameral.data.subjects import subjects_in
from bicameral.decision.types import Question
from bicameral.errors import BadRequest, BicameralError
from bicameral.schemas import tasks as replies
from bicameral.schemas.settings import MAX_ROWS, FitRequest, Subject, TaskSettings
from bicameral.tasks.catalog import encoder_for, model_for, model_problem, stage_model, uses_model
from bicameral.tasks.files import document_of
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.stages.ask import Asker
from bicameral.tasks.task import Task
from bicameral.tasks.text import task_text
from bicameral.tasks.version import TaskVersion

M = TypeVar("M", bound=BaseModel)
Json = dict[str, Any]

_MAX_VERSION = (1 << 31) - 1
_IDENTITY_SECONDS = 5
Name = Annotated[str, Path(max_length=255, pattern=r"^[^\x00]+$")]
Number = Annotated[int, Path(ge=1, le=_MAX_VERSION)]


class LiveRequest(Section):
    version: Annotated[int, Field(strict=True, ge=1, le=_MAX_VERSION)]
    force: StrictBool = False
    rollback: StrictBool = False


class SettingsRequest(TaskSettings):
    """For the OpenAPI document."""

    force: bool = False


class _Force(BaseModel):
    force: StrictBool = False


class TestRow(Section):
    state: str
    label: Annotated[str, Field(min_length=1)] | list[str]
    subject: Subject | list[Subject] | None = None


class TaskFiles(Section):
    task: Task
    weights: Base64Bytes = b""
    test_rows: Annotated[list[TestRow], Field(max_length=MAX_ROWS)] = Field(default=[])
    promote: StrictBool = False
    force: StrictBool = False


async def read_fields(request: Request, config: Config) -> Json:
    """No body is the same as no fields."""
    body = await read_body(request, config.max_body_bytes)
    return parse_object(body) if body else {}


def task_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(prefix="/v1/tasks", tags=["tasks"], dependencies=[known_query])

    async def read(shape: type[M], request: Request) -> M:
        return validate(shape, await read_fields(request, config))

    @routes.get("")
    async def list_tasks() -> replies.TaskList:
        return replies.TaskList(tasks=await graph.registry(Registry.list_tasks))

    @routes.get("/{name}")
    async def get_task(name: Name) -> replies.Task:
        return await graph.registry(Registry.get_task, name)

    @routes.put("/{name}", openapi_extra=body_schema(SettingsRequest))
    async def put_task(name: Name, request: Request) -> replies.Task:
        """Create a task, or change the given fields. Its versions stay as they are."""
        fields = await read_fields(request, config)
        force = validate(_Force, {"force": fields.pop("force", None)}).force
        return await graph.registry(Registry.put_task, name, fields, force)

    @routes.delete("/{name}")
    async def delete_task(name: Name) -> replies.Deleted:
        """Remove a task with all that is stored for it."""
        await graph.registry(Registry.delete_task, name)
        return replies.Deleted(name=name)

    @routes.post("/{name}/versions", status_code=202, openapi_extra=body_schema(FitRequest))
    async def start_fit(name: Name, request: Request) -> replies.Version:
        """Start to fit a version to the task's rows."""
        return await graph.registry(Registry.start_fit, name, await read(FitRequest, request))

    @routes.get("/{name}/versions/{version}")
    async def get_version(name: Name, version: Number) -> replies.Version:
        view = await graph.registry(Registry.get_version, name, version)
        digest = view.digest if view.status == "ready" else None
        if digest and (warning := await _warning(config, graph, name, digest)):
            return view.model_copy(update={"warning": warning, "calibrated": False})
        return view

    @routes.delete("/{name}/versions/{version}")
    async def delete_version(name: Name, version: Number) -> replies.Deleted:
        """Delete a version that is not live, or cancel its fit."""
        await graph.registry(Registry.delete_version, name, version)
        return replies.Deleted(id=version)

    @routes.put("/{name}/live", openapi_extra=body_schema(LiveRequest))
    async def set_live(name: Name, request: Request) -> replies.Task:
        """Promote a version, or roll back. The reply comes once every Router has it."""
        asked = await read(LiveRequest, request)
        return await graph.registry(
            Registry.set_live, name, asked.version, asked.force, asked.rollback
        )

    @routes.get("/{name}/versions/{version}/files")
    async def get_files(name: Name, version: Number) -> replies.VersionFiles:
        """A version's task.json, and its head.safetensors in Base64."""
        found = await graph.registry(Registry.get_files, name, version)
        weights = base64.b64encode(found.weights).decode()
        return replies.VersionFiles(task=json.loads(found.document), weights=weights)

    @routes.post("/{name}/files", status_code=201, openapi_extra=body_schema(TaskFiles))
    async def add_files(name: Name, request: Request) -> replies.Version:
        """Store a version that was fitted elsewhere."""
        files = validate(TaskFiles, fields := await read_fields(request, config))
        if files.force and not files.promote:
            raise BadRequest("needs promote: true", "force")
        version = TaskVersion(document_of(fields["task"]), files.weights)
        await asyncio.to_thread(version.check)
        is_multilabel, rows = version.task.kind == "multilabel", []
        for index, row in enumerate(files.test_rows):
            origin = f"test_rows[{index}]"
            try:
                label = label_set(row.label) if is_multilabel else one_label(row.label)
            except ValueError as error:
                raise BadRequest(str(error), origin) from None
            rows.append(NewRow(task_text([row.state], origin), label, origin))
        pairs = zip(rows, files.test_rows, strict=True)
        subjects = [(row.state, one) for row, sent in pairs for one in subjects_in(sent.subject)]
        upload = Upload(rows, is_multilabel=is_multilabel, subjects=subjects)
        return await graph.registry(
            Registry.add_files, name, version, upload, files.promote, files.force
        )

    @routes.get("/{name}/jobs")
    async def list_jobs(name: Name) -> replies.JobList:
        """The task's latest fits and certifications, the oldest first."""
        return replies.JobList(jobs=await graph.registry(Registry.list_jobs, name))

    @routes.get("/{name}/jobs/{id}")
    async def get_job(name: Name, id: Number) -> replies.Job:
        return await graph.registry(Registry.get_job, name, id)

    @routes.delete("/{name}/jobs/{id}")
    async def cancel_job(name: Name, id: Number) -> replies.Job:
        """Cancel a job. Its record stays."""
        return await graph.registry(Registry.cancel_job, name, id)

    return routes


async def _warning(config: Config, graph: Graph, name: str, digest: str) -> str | None:
    """Why the version no longer matches its model. A model that is not running is not woken."""
    task = (await graph.tasks.version(digest)).task
    entries = (await graph.tasks.catalog()).entries
    model = model_for(config, task, next((one.model for one in entries if one.name == name), None))
    if problem := model_problem(config, model, task):
        return f"it {problem}"
    warning = None

    async def is_running(name: str) -> bool:
        return bool((await graph.replica_status(name)).engines[name].running)

    with suppress(BicameralError, TimeoutError):
        async with asyncio.timeout(_IDENTITY_SECONDS):
            if not uses_model(task) and (encoder := encoder_for(config, task)):
                warning = task.mismatch((await graph.encode(encoder.source, [])).identity)
            elif model and await is_running(model.name):
                warning = task.mismatch((await graph.info(model.name)).identity)
            for stage in task.stages.stages if task.stages else ():
                if (own := stage_model(config, stage)) and await is_running(own.name):
                    question = Question(task.kind, task.question, task.options)
                    call = await Asker(config, graph).check(stage, question)
                    warning = warning or stage.mismatch(call.identity, call.conditions)
    return warning
