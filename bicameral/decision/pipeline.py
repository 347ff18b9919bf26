"""One decision from end to end: its list of stages, their results, and the mix of those."""

from dataclasses import dataclass, replace

from bicameral.config.decide import DecideConfig
from bicameral.config.model import ModelConfig
from bicameral.config.types import ThinkingMode
from bicameral.decision.stages import Stage, Systems, ThinkingStage, run
from bicameral.decision.thinking_settings import for_thinker, refuse_prompt_fields, with_defaults
from bicameral.decision.types import (
    Distribution,
    Question,
    SkippedTask,
    Step,
    System1Result,
    System2Result,
    TaskInfo,
    Thinking,
    Usage,
)
from bicameral.schemas.promise import NotAccepted
from bicameral.schemas.stages import StageName
from bicameral.steering.settings import Controls, SteeringRequest

ENCODER_PROTOCOL = "bicameral-encoder-v1"
STAGES_PROTOCOL = "bicameral-stages-v1"
_NO_MODEL = DecideConfig()


@dataclass(frozen=True)
class Decision:
    model: str
    """On a server with no language model, the encoder."""
    system2_model: str
    protocol: str
    probabilities: Distribution
    mode: ThinkingMode
    threshold: float
    budget: int | None
    system1: System1Result | None
    system2: System2Result | None
    task: TaskInfo | None = None
    not_accepted: NotAccepted | None = None
    id: str | None = None
    """Only a decision by a task has one."""
    skipped: SkippedTask | None = None

    @property
    def controls(self) -> Controls:
        """The steering that acted on the thought."""
        return self.system2.controls if self.system2 else Controls()

    @property
    def usage(self) -> Usage:
        return sum((system.usage for system in (self.system1, self.system2) if system), Usage())

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """By the model or the encoder that did the work."""
        spent = [(step.model, step.usage) for step in self.steps if not step.thought]
        if self.system1 and not self.steps:
            spent.append((self.system1.encoder or self.model, self.system1.usage))
        if self.system2:
            spent.append((self.system2_model, self.system2.usage))
        found: dict[str, Usage] = {}
        for name, usage in spent:
            found[name] = found.get(name, Usage()) + usage
        return found

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.system1.steps if self.system1 else ()

    @property
    def stage(self) -> StageName:
        """The last that answered."""
        if self.system2 or self.system1 is None:
            return "thinking"
        return (
            self.steps[-1].stage if self.steps else "encoder" if self.system1.encoder else "model"
        )

    @property
    def before_thought(self) -> Distribution | None:
        quick = [step.probabilities for step in self.steps if not step.thought]
        if self.steps:
            return quick[-1] if quick else None
        return self.system1.probabilities if self.system1 else None

    @property
    def adaptation(self) -> str:
        return self._first.adaptation

    @property
    def label_mass(self) -> float | None:
        return self._first.label_mass

    @property
    def _first(self) -> System1Result | System2Result:
        system = self.system1 or self.system2
        assert system is not None
        return system

    @property
    def accepted(self) -> bool | None:
        """None unless a task with a budget answered."""
        return self.not_accepted is None if self.task and self.task.policy.budget.is_set else None

    @property
    def calibrated(self) -> bool:
        """False after a thought that is no stage of a version, since nothing was fitted to it."""
        unfitted = self.system2 and not any(step.thought for step in self.steps)
        return not unfitted and self.system1 is not None and self.system1.calibrated


async def decide(
    first_stage: Stage,
    systems: Systems,
    *,
    model: ModelConfig | None,
    thinker: ModelConfig | None,
    question: Question,
    thinking: Thinking,
    steering: SteeringRequest,
) -> Decision:
    """`thinker` is the model of System 2. Both models are None on a server that has none."""
    config = model.decide if model else _NO_MODEL
    thinking = with_defaults(thinking, model, thinker, question, steering)
    threshold = config.threshold if thinking.threshold is None else thinking.threshold
    stages: list[Stage] = [] if thinking.system2_only else [first_stage]
    if thinker and thinking.mode != "off":
        stages.append(ThinkingStage(systems, thinker, thinking, steering, threshold))

    # A model is asked about itself only if it is sure to run, because it may be scaled to zero.
    first_model = None
    if question.task is None or question.task.features == "model":
        first_model = thinker if thinking.system2_only else model
    info = await systems.info(first_model.name) if first_model else None
    if info:
        if info.is_trained:
            refuse_prompt_fields(question, "a trained head")
        question = replace(question, fingerprint=info.fingerprint)
    shapes_thought = thinking.mode == "on" or thinking.variables or not steering.is_plain
    if thinker and (thinker is first_model or shapes_thought):
        # Ahead of System 1, so that whether these are refused does not depend on its confidence.
        for_thinker(await systems.info(thinker.name), thinker, thinking, steering)

    results = await run(stages, question, info.limit if info else None)
    system1 = next((one for one in results if isinstance(one, System1Result)), None)
    system2 = next((one for one in results if isinstance(one, System2Result)), None)
    probabilities = results[0].probabilities
    not_accepted = question.not_accepted(system1) if system1 else None
    if system1 and system2:
        pairs = zip(system1.probabilities, system2.probabilities, strict=True)
        probabilities = [(1 - config.mix) * fast + config.mix * slow for fast, slow in pairs]
        if question.has_budget:
            not_accepted = not_accepted or "thinking"  # A certificate covers System 1 alone.
    encoder = (system1 and system1.encoder) or ""
    protocol = info.protocol if info else ENCODER_PROTOCOL
    return Decision(
        model=model.name if model else encoder,
        system2_model=thinker.name if thinker else encoder,
        protocol=STAGES_PROTOCOL if system1 and system1.steps else protocol,
        probabilities=probabilities,
        mode=thinking.mode or "off",
        threshold=threshold,
        budget=thinking.budget,
        system1=system1,
        system2=system2,
        task=question.task,
        not_accepted=not_accepted,
    )
