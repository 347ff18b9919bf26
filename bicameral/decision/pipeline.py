"""One decision from end to end: System 1, then System 2 if it is wanted, then their mix."""

from dataclasses import dataclass, replace
from typing import Protocol

from bicameral.config.decide import EarlyExit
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
    text_length,
)
from bicameral.errors import TRUNCATE_REMEDY, BadRequest, PromptTooLong
from bicameral.schemas.promise import NotAccepted
from bicameral.steering.settings import STATIC_TYPES, Controls, SteeringRequest, resolve

REASONING_EFFORTS = ("xhigh", "medium", "low")
ENCODER_PROTOCOL = "bicameral-encoder-v1"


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
    system2_model: str
    protocol: str
    probabilities: Distribution
    mode: ThinkingMode
    threshold: float
    budget: int | None
    controls: Controls
    system1: System1Result | None
    system2: System2Result | None
    task: TaskInfo | None = None
    not_accepted: NotAccepted | None = None
    id: str | None = None
    """Only a decision by a task has one."""
    skipped: SkippedTask | None = None

    @property
    def usage(self) -> Usage:
        return sum((system.usage for system in (self.system1, self.system2) if system), Usage())

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """By the model or the encoder that did the work."""
        found = {self.system1.encoder or self.model: self.system1.usage} if self.system1 else {}
        if self.system2:
            found[self.system2_model] = found.get(self.system2_model, Usage()) + self.system2.usage
        return found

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
        """Temperatures are fitted to System 1 alone."""
        return self.system2 is None and self.system1 is not None and self.system1.calibrated


async def decide(
    systems: Systems,
    model: ModelConfig,
    thinker: ModelConfig,
    question: Question,
    thinking: Thinking,
    steering: SteeringRequest,
) -> Decision:
    """`thinker` is the model of System 2, which may be `model` itself."""
    config, task = model.decide, question.task
    mode = thinking.mode or ("off" if question.kind == "score" else config.thinking)
    mode = "on" if thinking.system2_only else mode
    threshold = config.threshold if thinking.threshold is None else thinking.threshold
    budget, rule = default_limits(model, thinker)
    budget = budget if thinking.budget is None else thinking.budget
    _check_request(thinker, question, thinking, steering, mode)
    rule = _exit_rule(thinking.early_exit, rule)
    if rule and mode != "off":
        check_early_exit(thinker, steering)
    thinking = replace(thinking, mode=mode, budget=budget, early_exit=rule)

    # A model is asked only once it is needed, because it may be down or scaled to zero.
    protocol, awake, limit = ENCODER_PROTOCOL, None, None
    if not (task and task.uses_encoder):
        awake = thinker if thinking.system2_only else model
        info = await systems.info(awake.name)
        _refuse_prompt_fields(question, "a trained head" if info.has_adapter else None)
        protocol, question = info.protocol, replace(question, fingerprint=info.fingerprint)
        limit = info.limit
    if thinker is awake or mode == "on" or thinking.variables or not steering.is_plain:
        # Ahead of System 1, so that whether these are refused does not depend on its confidence.
        _for_thinker(await systems.info(thinker.name), thinker, thinking, steering)

    first = second = None
    not_accepted: NotAccepted | None = None
    try:
        if limit:  # Before a copy of the state is sent on for each question.
            limit.check(text_length(question.state))
        if not thinking.system2_only:
            first = await systems.system1(model.name, question)
        unsure = first is None or max(first.probabilities) < threshold
        if first and task and task.policy.budget.is_set:
            answer = task.answer(question.options, first.probabilities)
            not_accepted = task.policy.not_accepted(answer, first)
            # The budget takes the place of the model's threshold, but not of the request's own.
            unsure = not_accepted is not None or (unsure and thinking.threshold is not None)
        if mode == "on" or (mode == "auto" and unsure):
            info = await systems.info(thinker.name)
            thinking = _for_thinker(info, thinker, thinking, steering)
            question = replace(question, fingerprint=info.fingerprint)
            second = await systems.system2(thinker.name, question, thinking)
    except PromptTooLong as error:
        field = question.longest_field
        remedy = f"; {TRUNCATE_REMEDY}" * (field == "state")
        raise PromptTooLong(error.message + remedy, field) from None

    if second and task and task.policy.budget.is_set:
        not_accepted = not_accepted or "thinking"  # A certificate covers System 1 alone.
    answers = [system.probabilities for system in (first, second) if system]
    mixed = [(1 - config.mix) * p[0] + config.mix * p[-1] for p in zip(*answers, strict=True)]
    probabilities = mixed if len(answers) > 1 else answers[0]
    settings = mode, threshold, budget, thinking.controls
    return Decision(
        model.name,
        thinker.name,
        protocol,
        probabilities,
        *settings,
        first,
        second,
        task,
        not_accepted,
    )


def default_limits(model: ModelConfig, thinker: ModelConfig) -> tuple[int | None, EarlyExit | None]:
    """The budget and the early exit. The asked model's settings override the thinker's."""
    own, other = model.decide, thinker.decide
    budget = other.think_budget if own.think_budget is None else own.think_budget
    return budget, (own if "early_exit" in own.model_fields_set else other).early_exit


def check_early_exit(thinker: ModelConfig, steering: SteeringRequest) -> None:
    """Its reads save nothing unless they run beside the thought, and from the prefix cache."""
    defaults, asked = thinker.steering.defaults, steering.steering
    strength = defaults.strength if asked.strength is None else asked.strength
    if strength and (asked.type or defaults.type or "additive") not in STATIC_TYPES:
        cause = "adaptive steering, whose reads cannot use the prefix cache"
    elif thinker.engine.get("enable_prefix_caching") is False:
        cause = "engine.enable_prefix_caching: false, since each read would repeat the thought"
    elif thinker.batch_size == 1:
        cause = "engine.max_num_seqs: 1, since a read would wait for the thought to end"
    else:
        return
    raise BadRequest(f"must be false with {cause}", "early_exit")


def _exit_rule(asked: EarlyExit | bool | None, configured: EarlyExit | None) -> EarlyExit | None:
    """A request's keys override the config's."""
    if isinstance(asked, EarlyExit):
        return (configured or EarlyExit()).model_copy(update=asked.model_dump(exclude_unset=True))
    if asked is None:
        return configured
    return (configured or EarlyExit()) if asked else None


def _check_request(
    thinker: ModelConfig,
    question: Question,
    thinking: Thinking,
    steering: SteeringRequest,
    mode: ThinkingMode,
) -> None:
    """The checks that need no running model."""
    if mode != "off":
        if thinker.decide.system2 is False:
            raise _no_system2(thinking)
        _refuse_prompt_fields(question, "system2_only" if thinking.system2_only else None)
    elif steering.asks_for_any:
        raise BadRequest("steering and nowait act on the thought, so it cannot be off", "thinking")
    elif thinking.early_exit or thinking.model:
        field = "early_exit" if thinking.early_exit else "system2_model"
        raise BadRequest(f"{field} acts on the thought, so it cannot be off", "thinking")


def _refuse_prompt_fields(question: Question, reader: str | None) -> None:
    for field in ("examples", "readout", "layout"):
        if reader and getattr(question, field):
            raise BadRequest(f"applies to System 1 with a stock model, not to {reader}", field)


def _no_system2(thinking: Thinking) -> BadRequest:
    field = "system2_only" if thinking.system2_only else "thinking"
    return BadRequest("this model has no System 2", "system2_model" if thinking.model else field)


def _for_thinker(
    info: ModelInfo, thinker: ModelConfig, thinking: Thinking, steering: SteeringRequest
) -> Thinking:
    """Checks the request against System 2's model, and adds the steering that is in force."""
    if thinking.mode != "off" and not info.system2_available:
        raise _no_system2(thinking)
    for name in thinking.variables.keys() - info.template_variables - {"enable_thinking"}:
        field = name if name == "reasoning_effort" else "chat_template_kwargs"
        raise BadRequest(f"the model's chat template has no variable {name[:100]!r}", field)
    effort = thinking.variables.get("reasoning_effort")
    if info.efforts and effort is not None and effort not in info.efforts:
        raise BadRequest(f"this model takes {', '.join(info.efforts)}", "reasoning_effort")
    return replace(thinking, controls=resolve(steering, thinker.steering, info.steering))
