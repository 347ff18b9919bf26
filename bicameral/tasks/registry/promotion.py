"""Makes a version live. One that would accept nothing does not replace one that accepts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from bicameral.errors import BicameralError, Conflict
from bicameral.schemas.promise import Budget, in_force
from bicameral.schemas.tasks import Promotion
from bicameral.tasks.catalog import model_for, model_problem, uses_model
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.task import Task

_IDENTITY_SECONDS = 10


def verdict(promoted: bool, reason: str) -> Promotion:
    return Promotion(promoted=promoted, reason=reason)


def voids_live(state: State, task: StoredTask, budget: Budget) -> str | None:
    """The refusal, if the live version accepts answers and would accept none under `budget`."""
    if not task.live or not state.standing(task, task.live):
        return None
    if in_force(
        state.certificates(task, task.live), task.renames_since(task.live).budget_then(budget)
    ):
        return None
    remedy = "Certify it at the new budget" if budget.is_set else "Keep a budget"
    return f"live version {task.live} would then accept nothing. {remedy}"


@dataclass(frozen=True)
class Candidate:
    """One version's way to being live. It is used under the registry's lock."""

    state: State
    task: StoredTask
    number: int
    mismatches: dict[int, str]
    """The versions that accept nothing whatever their certificates, since their model changed."""

    def coverage(self, number: int | None) -> float:
        standing = None if number in self.mismatches else self.state.standing(self.task, number)
        return standing.coverage if standing else 0.0

    def refusal(self, problem: str | None = None) -> str | None:
        """`problem` says why the version could not be certified, if that was tried."""
        if self.coverage(self.number) or not self.coverage(self.task.live):
            return None
        cause = self.mismatches.get(self.number) or problem or "it has no certificate in force"
        return (
            f"version {self.number} would accept nothing, and version {self.task.live} accepts "
            f"about {self.coverage(self.task.live):.0%}: {cause.removesuffix('.')}. "
            "Certify it first, or use force"
        )

    async def make_live(self) -> None:
        task = self.task
        if task.live != self.number:
            history = [*task.history, task.live] if task.live else []
            await self.state.run(queries.set_live, task.id, self.number, history)

    async def roll_back(self) -> None:
        """Unlike `make_live`, it leaves no way back to the version that it rejects."""
        task = self.task
        if self.number not in (task.live, task.previous):
            raise Conflict(f"version {self.number} was not live just before this one", "rollback")
        if task.live != self.number:
            await self.state.run(queries.set_live, task.id, self.number, task.history[:-1])

    async def attempt(self, force: bool, problem: str | None) -> Promotion:
        """Makes it live unless that is refused, and returns the verdict."""
        if not force and (refusal := self.refusal(problem)):
            return verdict(False, refusal)
        await self.make_live()
        return verdict(True, "it was asked for")

    async def if_better(self, comparison: Promotion | None, problem: str | None) -> Promotion:
        """`comparison` is the verdict on held-back rows, and None if no version was live."""
        outcome = comparison or verdict(True, "none was live")
        ours, theirs = self.coverage(self.number), self.coverage(self.task.live)
        if outcome.promoted and ours < theirs:
            less = f"it would accept {ours:.1%}, and the live version accepts {theirs:.1%}"
            reason = self.refusal(problem) or less
            return outcome.model_copy(update={"promoted": False, "reason": reason})
        if outcome.promoted:
            await self.make_live()
        return outcome


@asynccontextmanager
async def promoting(state: State, task: StoredTask, number: int) -> AsyncIterator[Candidate]:
    """Ends once every Router has whatever was changed."""
    mismatches = {}
    task = await state.task(task.name, task.id)
    if task.live and state.standing(task, task.live):
        documents = {n: (await state.ready_version(task.name, n)).task for n in (number, task.live)}
        # Two versions of one model fail together, so that model need not be woken.
        if len({(one.model, one.fitted_with) for one in documents.values()}) > 1:
            for key, document in documents.items():
                if problem := await _mismatch(state, task, document):
                    mismatches[key] = problem
    async with state.changing():
        yield Candidate(state, await state.task(task.name, task.id), number, mismatches)


async def _mismatch(state: State, task: StoredTask, document: Task) -> str | None:
    """Why the version does not fit today's model. None if it does, or that does not answer."""
    model = model_for(state.config, document, task.settings.model)
    if problem := model_problem(state.config, model, document):
        return f"it {problem}"
    resources = replace(state.resources(task, lambda stage, done: None), model=model)
    with suppress(BicameralError, TimeoutError):
        async with asyncio.timeout(_IDENTITY_SECONDS):
            if uses_model(document):
                return document.mismatch((await resources.language_model()).spec.identity)
            return document.mismatch(await resources.for_version(document).encoder_identity())
    return None
