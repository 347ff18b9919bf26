"""Takes a text through a version's stages. Each passes on what it is unsure of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bicameral.decision.types import Question, Step, System1Result, Usage
from bicameral.errors import BicameralError, EngineFault, Overloaded, PromptTooLong, Unavailable
from bicameral.schemas.stages import SkippedStage, SkipReason
from bicameral.tasks.classifiers.protocol import Vector, above_chance
from bicameral.tasks.stages.ask import Asker, Row, narrowed, nearest
from bicameral.tasks.stages.record import FittedStage
from bicameral.tasks.version import TaskVersion

Outages = set[tuple[str, str]]
"""By version's digest and stage: those whose latest call failed, or found its model changed."""


@dataclass(frozen=True)
class Plan:
    """The stages that one request goes through: the version's, unless it changes them."""

    stages: Sequence[FittedStage]
    changed: bool = False
    forced: bool = False
    """Whether the thinking stage's threshold applies even if the model stage was not needed."""
    is_steered: bool = False
    """Whether the request has settings that only the thinking model can check."""
    variables: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Cascade:
    version: TaskVersion
    plan: Plan
    asker: Asker
    outages: Outages | None = None
    """None for a job, which needs every stage's answer, and so fails if a stage does."""

    async def answer(
        self, question: Question, first: System1Result | None, vector: Vector | None
    ) -> System1Result:
        """`first` is the encoder's answer, and `vector` the text's embedding, if it has one.

        Probabilities are in the order of the task's options.
        """
        task, record = self.version.task, self.version.task.stages
        assert record is not None
        if first and first.encoder:
            step = Step("encoder", first.encoder, first.probabilities, first.usage)
            distance = record.out_of_scope(first.out_of_scope or 0)
            result = replace(first, steps=(step,), out_of_scope=distance)
        else:
            even = [1 / len(task.options)] * len(task.options)
            result = System1Result(even, "single", task.calibrated, Usage())
        question = replace(question, text=task.question, options=task.described_options)
        # The encoder's guess at a text that it cannot read neither narrows nor stops anything.
        is_blind, has_stopped = result.out_of_scope == 1, False
        for stage in self.plan.stages:
            is_sure = stage.threshold is not None and max(result.probabilities) >= stage.threshold
            is_forced = self.plan.forced and stage.stage == "thinking"
            if (is_sure and not is_blind) or (has_stopped and not is_forced):
                has_stopped = True
                continue
            asked = stage.model_copy(update={"shortlist": 0, "examples": 0}) if is_blind else stage
            try:
                result = await self._through(asked, question, result, self._neighbours(vector))
            except PromptTooLong as error:
                result = _without(stage, result, "too_long", error)
                break
            except (Unavailable, Overloaded, EngineFault) as error:
                if self.outages is None:
                    raise
                self._note(stage, is_failing=True)
                result = _without(stage, result, "stage_unavailable", error)
                break
            is_blind = False
        return self._finished(result, has_encoder=first is not None)

    async def _through(
        self, stage: FittedStage, question: Question, before: System1Result, rows: Iterable[Row]
    ) -> System1Result:
        shown, asked = narrowed(stage, question, before.probabilities, rows)
        opinion = await self.asker.ask(stage, asked, self.plan.variables)
        self._note(stage, is_failing=opinion.warning is not None)
        combined = stage.weights.combine(
            before.probabilities, shown, opinion.probabilities, opinion.finished
        )
        if thought := opinion.thought:
            own = dict(zip(shown, opinion.probabilities, strict=True))
            every = [own.get(option, 0.0) for option in range(len(combined))]
            thought = replace(thought, probabilities=every, label_mass=None)
        return replace(
            before,
            probabilities=combined,
            steps=(
                *before.steps,
                Step(stage.stage, opinion.model, combined, opinion.usage, thought),
            ),
            usage=before.usage if thought else before.usage + opinion.usage,
            reads=(*before.reads, *opinion.reads),
            warning=before.warning or opinion.warning,
        )

    def _note(self, stage: FittedStage, *, is_failing: bool) -> None:
        """A request's own settings say nothing of the stage that was certified."""
        if self.outages is not None and not self.plan.changed:
            change = self.outages.add if is_failing else self.outages.discard
            change((self.version.digest, stage.stage))

    def _neighbours(self, vector: Vector | None) -> Iterable[Row]:
        """Lazy, since most stages and texts need none."""
        record = self.version.task.stages
        if vector is not None and record and record.examples:
            yield from nearest(record.examples, self.version.tensors["examples"] @ vector)

    def _finished(self, result: System1Result, has_encoder: bool) -> System1Result:
        outages, digest = self.outages or (), self.version.digest
        failing = (one.stage for one in self.plan.stages if (digest, one.stage) in outages)
        answered = {step.stage for step in result.steps}
        if not has_encoder:
            result = replace(result, out_of_scope=1 - above_chance(result.probabilities))
        return replace(
            result,
            calibrated=result.calibrated and not (result.warning or self.plan.changed),
            overridden=self.plan.changed,
            outage=next((stage for stage in failing if stage not in answered), None),
        )


def _without(
    stage: FittedStage, earlier: System1Result, reason: SkipReason, error: BicameralError
) -> System1Result:
    """The earlier stages' answer. Raises the error if there is none."""
    if not earlier.steps:
        raise error
    skipped = SkippedStage(stage=stage.stage, reason=reason, message=error.message)
    return replace(earlier, skipped=skipped)
