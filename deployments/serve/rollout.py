"""Makes a changed config restart only the deployments that it touches, callees first."""

import asyncio
import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ray import serve
from ray.serve._private.config import DeploymentConfig
from ray.serve.handle import DeploymentHandle

import bicameral
import deployments
from bicameral.backend.patching import patch, require
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.errors import ConfigError

_POLL_SECONDS = 1
_ADMISSION = {"autoscaling", "queue_factor", "max_wait_s"}
_ROUTER_DECIDES = {"threshold", "mix", "think_budget", "early_exit"}
_SYSTEMS_DECIDE = {"strategy", "shortlist", "instruction", "tournament_merge", "tasks"}


def engine_version(model: ModelConfig, config: Config) -> str:
    unused = _ROUTER_DECIDES | _SYSTEMS_DECIDE
    return _digest(_model_settings(model, unused), _given(config.media), config.timeouts.stall_s)


def systems_version(config: Config) -> str:
    return _digest([_model_settings(model, _ROUTER_DECIDES) for model in config.models])


def encoder_version(config: Config) -> str:
    return _digest([_given(encoder, {"autoscaling"}) for encoder in config.all_encoders])


def registry_version(config: Config) -> str:
    models = [_model_settings(model, set()) for model in config.models]
    waits = config.timeouts.load_s, config.timeouts.stall_s
    return _digest(models, encoder_version(config), config.tasks, config.state_dir, waits)


def router_version(config: Config) -> str:
    return _digest(config.model_dump(mode="json"), _given(config))


def _model_settings(model: ModelConfig, unused: set[str]) -> list[Any]:
    # The values too, since some follow from other keys and do not count as given.
    decide = _given(model.decide, unused), model.decide.model_dump(mode="json", exclude=unused)
    return [_given(model, _ADMISSION | {"decide"}), *decide]


def _given(section: BaseModel, without: set[str] | None = None) -> dict[str, Any]:
    return section.model_dump(mode="json", exclude_unset=True, exclude=without)


def _digest(*settings: object) -> str:
    text = json.dumps([_code_digest(), *settings], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _code_digest() -> str:
    """So that the deployments of two releases never stay in one graph."""
    digest = hashlib.sha256()
    for package in (bicameral, deployments):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


class _VersionedConfig(DeploymentConfig):  # type: ignore[misc]
    """Serve gives every deployment one version, from all of the args. This keeps its own."""

    def __setattr__(self, name: str, value: object) -> None:
        if name != "version":
            super().__setattr__(name, value)


def with_version(deployment: Any, version: str) -> Any:
    config = require(deployment, "_deployment_config")
    patch(config, "version", version)
    object.__setattr__(config, "__class__", _VersionedConfig)
    return deployment


async def await_callees(callees: Iterable[DeploymentHandle | None]) -> None:
    """In a replica that is to replace another, waits until those that it calls are up to date.

    Raises if one of them has failed, so that the old replica, and the old config, stay in service.
    """
    context, names = serve.get_replica_context(), {one.deployment_name for one in callees if one}

    async def statuses() -> Any:
        return (await asyncio.to_thread(serve.status)).applications[context.app_name].deployments

    # Serve lists no deployments while it builds a config, or after it has failed to.
    own = (found := await statuses()).get(context.deployment)
    if not own or own.status != "UPDATING" or not own.replica_states.get("RUNNING"):
        return
    while True:
        states = {name: found[name].status if name in found else "UPDATING" for name in names}
        if failed := [name for name in names if states[name] == "DEPLOY_FAILED"]:
            raise ConfigError(f"{min(failed)} could not start, so the old config stays in service")
        if "UPDATING" not in states.values():
            return
        await asyncio.sleep(_POLL_SECONDS)
        found = await statuses()
