"""One decision from end to end: System 1, then System 2 if it is wanted, then their mix."""

from dataclasses import dataclass, replace
from typing import Protocol

from bicameral.config.model import ModelConfig
from bicameral.config.types import ThinkingMode
from bicameral.decision.types import (
    Distribution,
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    TaskInfo,
    Thinking,
    Usage,
)
from bicameral.errors import BadRequest, PromptTooLong
from bicameral.steering.settings import Controls, SteeringRequest, resolve

REASONING_EFFORTS = ("xhigh", "medium", "low")
ENCODER_PROTOCOL = "bicameral-encoder-v1"
_NO_STEERING = SteeringRequest()


class Systems(Protocol):
    """System 1 and System 2, wherever they run. `model` is a configured model's name."""

    async def info(self, model: str) -> ModelInfo: ...

    async def system1(self, model: str, question: Question) -> System1Result: ...

    async def system2(
        self, model: str, question: Question, thinking: Thinking
    ) -> System2Result: ...


@dataclass(frozen=True)
class SkippedTask:
    """A task that asks the request's question, and why it did not answer."""

    task: str
    reason: str


@dataclass(frozen=True)
class Decision:
    model: str
    protocol: str
    probabilities: Distribution
    mode: ThinkingMode
    threshold: float
    budget: int | None
    controls: Controls
    system1: System1Result | None
    system2: System2Result | None
    task: TaskInfo | None = None
    id: str | None = None
    """Only a decision by a task has one."""
    skipped: SkippedTask | None = None

    @property
    def usage(self) -> Usage:
        return sum((system.usage for system in (self.system1, self.system2) if system), Usage())

    @property
    def accepted(self) -> bool | None:
        """A certificate covers System 1 alone."""
        passes = self.system1.passes(self.task.policy) if self.system1 and self.task else None
        return passes and self.system2 is None

    @property
    def calibrated(self) -> bool:
        """Temperatures are fitted to System 1 alone."""
        return self.system2 is None and self.system1 is not None and self.system1.calibrated


async def decide(
    systems: Systems,
    model: ModelConfig,
    question: Question,
    thinking: Thinking,
    steering: SteeringRequest,
) -> Decision:
    config, task = model.decide, question.task
    mode = thinking.mode or ("off" if question.kind == "score" else config.thinking)
    mode = "on" if thinking.system2_only else mode
    threshold = config.threshold if thinking.threshold is None else thinking.threshold
    budget = config.think_budget if thinking.budget is None else thinking.budget
    controls, protocol = Controls(), ENCODER_PROTOCOL
    by_encoder = task is not None and task.uses_encoder
    # An encoder alone needs no language model, which may be down or scaled to zero.
    if not by_encoder or mode != "off" or thinking.variables or steering != _NO_STEERING:
        info = await systems.info(model.name)
        _check_supported(info, question, thinking, mode)
        question = replace(question, fingerprint=info.fingerprint)
        controls = resolve(steering, model.steering, info.steering)
        protocol = protocol if by_encoder else info.protocol
    if mode == "off" and steering.asks_for_any:
        raise BadRequest("steering and nowait act on the thought, so it cannot be off", "thinking")
    thinking = replace(thinking, budget=budget, controls=controls)

    first = second = None
    try:
        if not thinking.system2_only:
            first = await systems.system1(model.name, question)
        unsure = first is None or max(first.probabilities) < threshold
        if first and task and (passes := first.passes(task.policy)) is not None:
            # The budget takes the place of the model's threshold, but not of the request's own.
            unsure = not passes or (unsure and thinking.threshold is not None)
        if mode == "on" or (mode == "auto" and unsure):
            second = await systems.system2(model.name, question, thinking)
    except PromptTooLong as error:
        raise PromptTooLong(error.message, question.longest_field) from None

    answers = [system.probabilities for system in (first, second) if system]
    mixed = [(1 - config.mix) * p[0] + config.mix * p[-1] for p in zip(*answers, strict=True)]
    probabilities = mixed if len(answers) > 1 else answers[0]
    settings = mode, threshold, budget, controls
    return Decision(model.name, protocol, probabilities, *settings, first, second, task)


def _check_supported(
    info: ModelInfo, question: Question, thinking: Thinking, mode: ThinkingMode
) -> None:
    """Runs first, so that whether a request is refused never depends on System 1's confidence."""
    if mode != "off" and not info.system2_available:
        field = "system2_only" if thinking.system2_only else "thinking"
        raise BadRequest("this model has no System 2", field)
    for name in thinking.variables.keys() - info.template_variables - {"enable_thinking"}:
        field = name if name == "reasoning_effort" else "chat_template_kwargs"
        raise BadRequest(f"the model's chat template has no variable {name[:100]!r}", field)
    effort = thinking.variables.get("reasoning_effort")
    if info.efforts and effort is not None and effort not in info.efforts:
        raise BadRequest(f"this model takes {', '.join(info.efforts)}", "reasoning_effort")
    for field in ("examples", "readout", "layout"):
        if getattr(question, field) and (info.has_adapter or thinking.system2_only):
            reader = "system2_only" if thinking.system2_only else "a trained head"
            raise BadRequest(f"applies to System 1 with a stock model, not to {reader}", field)
