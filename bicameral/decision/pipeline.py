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
    Thinking,
    Usage,
    question_key,
)
from bicameral.errors import BadRequest, NotFound, PromptTooLong
from bicameral.model.prompt import Image
from bicameral.steering.settings import Controls, SteeringRequest, resolve

REASONING_EFFORTS = ("xhigh", "medium", "low")


class Systems(Protocol):
    """System 1 and System 2, wherever they run. `model` is a configured model's name."""

    async def info(self, model: str) -> ModelInfo: ...

    async def system1(self, model: str, question: Question) -> System1Result: ...

    async def system2(
        self, model: str, question: Question, thinking: Thinking
    ) -> System2Result: ...


@dataclass(frozen=True)
class Decision:
    info: ModelInfo
    probabilities: Distribution
    mode: ThinkingMode
    threshold: float
    budget: int | None
    controls: Controls
    system1: System1Result | None
    system2: System2Result | None

    @property
    def usage(self) -> Usage:
        return sum((system.usage for system in (self.system1, self.system2) if system), Usage())

    @property
    def task(self) -> str | None:
        return self.system1.task if self.system1 else None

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
    config = model.decide
    info = await systems.info(model.name)
    mode = thinking.mode or ("off" if question.kind == "score" else config.thinking)
    mode = "on" if thinking.system2_only else mode
    threshold = config.threshold if thinking.threshold is None else thinking.threshold
    budget = config.think_budget if thinking.budget is None else thinking.budget
    _check_supported(info, question, thinking, mode)
    task = _task_for(info, question, thinking)
    question = replace(question, task=task, fingerprint=info.fingerprint)
    controls = resolve(steering, model.steering, info.steering)
    if mode == "off" and steering.asks_for_any:
        raise BadRequest("steering and nowait act on the thought, so it cannot be off", "thinking")
    thinking = replace(thinking, budget=budget, controls=controls)

    first = second = None
    try:
        if not thinking.system2_only:
            first = await systems.system1(model.name, question)
        unsure = first is None or max(first.probabilities) < threshold
        if mode == "on" or (mode == "auto" and unsure):
            second = await systems.system2(model.name, question, thinking)
    except PromptTooLong as error:
        raise PromptTooLong(error.message, question.longest_field) from None

    answers = [system.probabilities for system in (first, second) if system]
    mixed = [(1 - config.mix) * p[0] + config.mix * p[-1] for p in zip(*answers, strict=True)]
    probabilities = mixed if len(answers) > 1 else answers[0]
    return Decision(info, probabilities, mode, threshold, budget, controls, first, second)


def _task_for(info: ModelInfo, question: Question, thinking: Thinking) -> str | None:
    """The fitted task that matches. None if the request has settings that a task cannot use."""
    given = [key for key in ("examples", "readout", "layout", "strategy") if getattr(question, key)]
    given += ["system2_only"] * thinking.system2_only
    has_image = any(isinstance(part, Image) for part in question.state)
    if question.task is not None and given:
        raise BadRequest("a task would not honour it", given[0])
    if question.task is not None and has_image:
        raise BadRequest("a task is fitted to text, not to images", "state")
    if question.task is not None and question.task not in info.tasks:
        raise NotFound(f"{info.name} has no task {question.task[:100]!r}", "task")
    task = info.tasks_by_question.get(question_key(question.kind, question.text, question.options))
    if question.task is not None and (task is None or task.name != question.task):
        raise BadRequest("its kind, question or options differ from those given", "task")
    return task.name if task and not (given or has_image) else None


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
