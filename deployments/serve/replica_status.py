"""Follows how many replicas each deployment has, and fails the requests that none will serve.

The controller is asked and not the replicas, so that a busy model never looks down.
"""

import asyncio
import contextvars
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property

from ray import serve
from ray._private.services import get_webui_url_from_internal_kv
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import DeploymentStatusOverview

from bicameral.api.graph import Capacity, ReplicaCounts, ReplicaStatus, Service
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.errors import Unavailable
from deployments.serve.retries import call

_SERVING = ("RUNNING", "PENDING_MIGRATION", "UPDATING", "RECOVERING")
_FAILING = ("UNHEALTHY", "DEPLOY_FAILED")
_PERIOD_SECONDS = 5
_MAX_AGE_SECONDS = 1
_TIMEOUT_SECONDS = 2
logger = logging.getLogger("ray.serve")


def dashboard_url() -> str | None:
    """A worker is told the port that was asked for. Ray's store has the one that was taken."""
    if shown := os.environ.get("RAY_OVERRIDE_DASHBOARD_URL"):
        return shown if "://" in shown else f"http://{shown}"
    address = get_webui_url_from_internal_kv()
    return f"http://{address}" if address else None


class ReplicaWatcher:
    def __init__(self, config: Config, engines: Mapping[str, DeploymentHandle]) -> None:
        self._config = config
        self._engines = engines
        self._capacities: dict[str, Capacity] = {}
        self._app_name = serve.get_replica_context().app_name
        self._latest: ReplicaStatus | None = None
        self._fetched_at = 0.0
        self._wanted = asyncio.Event()
        self._next = asyncio.Event()
        self._follower: asyncio.Task[None] | None = None
        self._calls: dict[asyncio.Timeout, tuple[str | Service, float]] = {}

    async def current(self, model: str | Service | None = None) -> ReplicaStatus:
        """Cached counts. Refreshed if `model` is down or, without `model`, if they are stale."""
        if self._follower is None:
            # In a context of its own, or its log lines would carry this request's id.
            self._follower = asyncio.create_task(self._follow(), context=contextvars.Context())
        latest = self._latest
        stale = time.monotonic() > self._fetched_at + _MAX_AGE_SECONDS
        if latest is None or (latest.of(model).down if model else stale or latest.down):
            self._wanted.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next.wait(), _TIMEOUT_SECONDS if latest else None)
        if self._latest is None:
            raise Unavailable("Ray Serve's controller does not answer")
        return self._latest

    @asynccontextmanager
    async def serving(self, model: str | Service) -> AsyncIterator[None]:
        """Fails the call with 503 if the model has no replica. Serve would let it wait for ever."""
        if (await self.current(model)).of(model).down:
            raise Unavailable(f"{model} has no replica running; try again")
        try:
            async with asyncio.timeout(None) as timeout:
                self._calls[timeout] = model, time.monotonic()
                try:
                    yield
                finally:
                    self._calls.pop(timeout, None)
        except TimeoutError:
            raise Unavailable(f"{model} has no replica running; try again") from None

    async def _follow(self) -> None:
        while True:
            self._wanted.clear()
            done, self._next = self._next, asyncio.Event()
            try:
                latest = await asyncio.to_thread(self._fetch)
                await self._ask_capacities(latest)
                self._latest = latest
                self._fetched_at = time.monotonic()
                self._fail_unservable_calls(self._latest)
            except Exception:  # Serve goes on serving without its controller, and so do we.
                logger.exception("Cannot count the replicas")
            done.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _PERIOD_SECONDS)

    async def _ask_capacities(self, status: ReplicaStatus) -> None:
        """It depends on the device, so a model is asked each time that it comes up."""
        for model, replicas in status.engines.items():
            if not replicas.running:
                self._capacities.pop(model, None)
            elif model not in self._capacities:
                with suppress(TimeoutError, Unavailable):  # It is asked again in the next round.
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        method = self._engines[model].capacity
                        self._capacities[model] = await call(method, Capacity)

    def _fail_unservable_calls(self, status: ReplicaStatus) -> None:
        too_early = time.monotonic() - self._config.timeouts.load_s
        for timeout, (model, began) in list(self._calls.items()):
            engine = status.of(model)
            if not engine.running and not engine.stopping and (engine.down or began < too_early):
                del self._calls[timeout]
                timeout.reschedule(0)

    def _fetch(self) -> ReplicaStatus:
        found = serve.status().applications[self._app_name].deployments
        engines = {
            model.name: _count(found, self._engines[model.name].deployment_name, model)
            for model in self._config.models
        }
        systems = tuple(_count(found, name) for name in ("System1", "System2") if engines)
        services = {one: _count(found, one.value) for one in Service if one.value in found}
        counted = _count(found, "Router"), systems, engines
        return ReplicaStatus(*counted, self._dashboard, self._capacities, services)

    @cached_property
    def _dashboard(self) -> str | None:
        return dashboard_url()


def running_replicas(app_name: str, deployment: str) -> int:
    return _count(serve.status().applications[app_name].deployments, deployment).running


def _count(
    found: Mapping[str, DeploymentStatusOverview], name: str, model: ModelConfig | None = None
) -> ReplicaCounts:
    states = found[name].replica_states
    running = sum(states.get(state, 0) for state in _SERVING)
    scales_to_zero = model is not None and model.autoscaling.min_replicas == 0
    down = not running and (not scales_to_zero or found[name].status in _FAILING)
    starting, stopping = states.get("STARTING", 0), states.get("STOPPING", 0)
    return ReplicaCounts(name, model.name if model else None, running, starting, stopping, down)
