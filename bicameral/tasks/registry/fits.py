"""Runs fits in the background, and records how each ended."""

import asyncio
import contextvars
import importlib
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bicameral.errors import BadRequest, BicameralError, Overloaded, Unavailable
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import queries, row_queries
from bicameral.tasks.store.queries import StoredTask

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Models

MAX_PENDING = 64
_AT_ONCE = 2
logger = logging.getLogger("ray.serve")


async def imported(name: str) -> Any:
    """SciPy and scikit-learn take seconds to import, and most starts need neither."""
    return await asyncio.to_thread(importlib.import_module, f"{__package__}.{name}")


@dataclass
class Fit:
    task: StoredTask
    number: int
    request: FitRequest
    stage: str = "Waiting for other fits"
    done: float = 0
    """The share of this stage."""
    job: asyncio.Task[None] = field(init=False)

    def report(self, stage: str, done: float) -> None:
        self.stage, self.done = stage, done


class Fits:
    def __init__(self, state: State, models: "Models") -> None:
        self._state, self._models = state, models
        self.running: dict[tuple[int, int], Fit] = {}
        """By the task's id and the version's number."""
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def start(self, name: str, request: FitRequest) -> int:
        state = self._state
        if request.features == "encoder" and state.config.encoder is None:
            raise BadRequest("the server's config has no encoder", "features")
        async with state.lock:
            task = await state.task(name)
            counts = (await state.run(row_queries.label_counts, task.id))[task.id]
            if len(Labels(task.settings, counts).options) < 2:
                raise BadRequest(
                    "a choice needs two; set them, or add rows with two labels", "options"
                )
            if request.use_model_labels and not task.settings.log:
                raise BadRequest("needs the task's log, which holds them", "use_model_labels")
            if len(self.running) >= MAX_PENDING:
                raise Overloaded(f"the limit of {MAX_PENDING} fits are waiting; try again")
            fit = Fit(task, await state.run(queries.begin_version, task.id), request)
            earlier = [one.job for one in self.running.values() if one.task.id == task.id]
            self.running[task.id, fit.number] = fit
            fit.job = asyncio.create_task(self._run(fit, earlier), context=contextvars.Context())
            fit.job.add_done_callback(lambda _: self.running.pop((task.id, fit.number)))
        return fit.number

    def cancel(self, task: int | None = None) -> None:
        for fit in self.running.values():
            if task in (None, fit.task.id):
                fit.job.cancel()

    async def _run(self, fit: Fit, earlier: list[asyncio.Task[None]]) -> None:
        try:
            if earlier:  # One task's versions end in order, so that the newest is promoted last.
                await asyncio.wait(earlier)
            async with self._slots:
                fit.report("Starting", 0)
                module = await imported("fit_version")
                await module.fit_version(self._state, self._models, fit)
        except Exception as error:
            cause = str(error)
            if not isinstance(error, BicameralError):
                logger.exception("The fit of %s failed", fit.task.name)
                cause = "the fit failed; the server's log has the cause"
            with suppress(Unavailable):  # It is marked as cut off once the database is back.
                await self._state.run(queries.fail_version, fit.task.id, fit.number, cause)
