"""The replies of the routes that describe the server."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ServerSummary(BaseModel):
    status: Literal["ok", "unavailable"]
    message: str
    initialized: bool
    model: str | None = Field(description="The default model. Null on a server that has none.")


class Versions(BaseModel):
    version: str | None = Field(description="vLLM's. Null until the default model has run.")
    bicameral: str


class DeploymentReplicas(BaseModel):
    name: str
    model: str | None = Field(description="An Engine's model.")
    running: int
    starting: int
    stopping: int
    down: bool = Field(description="It has no replica, and not because it was scaled to zero.")


class QueueLoad(BaseModel):
    model: str
    queue: str
    running: int
    waiting: int
    rate: float = Field(description="The calls that ended in a second, over the last minute.")
    seconds: float | None = Field(description="The median time of those calls.")


class ServerStatus(BaseModel):
    load: list[QueueLoad] = Field(description="Of the Router that answers.")
    deployments: list[DeploymentReplicas]
    dashboard: str | None = Field(description="The address of Ray's dashboard.")


class ModelEntry(BaseModel):
    """A name that a request may give. Once its model has run, it has vLLM's fields too."""

    model_config = ConfigDict(extra="allow")

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class TypeSafeModel(BaseModel):
    name: str
    description: str
    release_date: str


class ModelList(BaseModel):
    """OpenAI's clients read `data`, and TypeSafe's SDK reads `models`."""

    object: Literal["list"]
    data: list[ModelEntry]
    models: list[TypeSafeModel]
