"""Two graphs that compute nothing: ours over an engine that answers at once, and an empty one."""

import pickle
from pathlib import Path
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request

from bicameral.api.graph import Capacity
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config, parse_config
from bicameral.decision.reader import Logprobs, Read
from bicameral.decision.types import Usage
from bicameral.model.spec import ModelSpec
from deployments.app import bind

_OPTIONS = {"ray_actor_options": {"num_cpus": 0}, "max_ongoing_requests": 1024}


class InstantEngine:
    def __init__(self, model: ModelConfig, key: str, config: Config) -> None:
        self._spec: ModelSpec = pickle.loads(Path(model.source).read_bytes())

    async def describe(self) -> ModelSpec:
        return self._spec

    async def capacity(self) -> Capacity:
        return Capacity(256, 1e6, self._spec.context)

    async def fingerprint(self) -> str:
        return self._spec.fingerprint

    async def read(self, read: Read, fingerprint: str) -> Logprobs:
        return Logprobs([-1.0] * len(read.labels), Usage(len(read.prompt.ids), 1, 0, 1))


def instant(args: dict[str, Any]) -> serve.Application:
    """The model's `source` is a file with its ModelSpec."""
    return bind(parse_config(args), [], InstantEngine)


class Hop:
    def __init__(self, onward: DeploymentHandle | None) -> None:
        self._onward = onward

    async def __call__(self, body: Any) -> Any:
        if isinstance(body, Request):
            body = await body.json()
        return await self._onward.remote(body) if self._onward else {}


def empty(args: dict[str, Any]) -> serve.Application:
    graph: serve.Application = None
    for name in ("Third", "Second", "First"):
        graph = serve.deployment(Hop, name=name, **_OPTIONS).bind(graph)
    return graph
