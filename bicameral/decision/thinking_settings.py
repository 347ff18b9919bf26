"""A request's settings for System 2: their defaults, and what cannot be honoured."""

from dataclasses import replace

from bicameral.config.decide import EarlyExit
from bicameral.config.model import ModelConfig
from bicameral.decision.types import ModelInfo, Question, Thinking
from bicameral.errors import BadRequest
from bicameral.steering.settings import STATIC_TYPES, SteeringRequest, resolve

REASONING_EFFORTS = ("xhigh", "medium", "low")


def with_defaults(
    asked: Thinking,
    model: ModelConfig | None,
    thinker: ModelConfig | None,
    question: Question,
    steering: SteeringRequest,
) -> Thinking:
    """Fills in the mode, the budget and the early exit. Its checks need no running model."""
    mode = "on" if asked.system2_only else asked.mode
    if model is None or thinker is None:
        wanted = {
            "thinking": mode in ("on", "auto"),
            "threshold": asked.threshold is not None,
            "think_budget": asked.budget is not None,
            "chat_template_kwargs": asked.variables,
            "early_exit": asked.early_exit,
            "system2_model": asked.model,
            "steering": not steering.is_plain,
        }
        if fields := [field for field, given in wanted.items() if given]:
            raise BadRequest("this server has no language model to think with", fields[0])
        return replace(asked, mode="off")
    # The config's mode is not for a scale, nor for a version whose stages say when to think.
    # A `multilabel` that comes here is a task's, which cannot think.
    is_staged = question.task and question.task.stages
    is_exempt = question.kind in ("score", "multilabel") or question.ordered or is_staged
    mode = mode or ("off" if is_exempt else model.decide.thinking)
    default_budget, default_rule = default_limits(model, thinker)
    rule = exit_rule(asked.early_exit, default_rule)
    if mode == "off":
        check_thinking_off(asked, steering)
    elif thinker.decide.system2 is False:
        raise _no_system2(asked)
    else:
        if asked.system2_only:
            refuse_prompt_fields(question, "system2_only")
        if rule:
            check_early_exit(thinker, steering)
    budget = default_budget if asked.budget is None else asked.budget
    return replace(asked, mode=mode, budget=budget, early_exit=rule)


def default_limits(model: ModelConfig, thinker: ModelConfig) -> tuple[int | None, EarlyExit | None]:
    """The budget and the early exit. The asked model's settings override the thinker's."""
    own, other = model.decide, thinker.decide
    budget = other.think_budget if own.think_budget is None else own.think_budget
    return budget, (own if "early_exit" in own.model_fields_set else other).early_exit


def check_early_exit(thinker: ModelConfig, steering: SteeringRequest) -> None:
    """Refuses an early exit whose reads cannot run beside the thought, from the prefix cache."""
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


def exit_rule(asked: EarlyExit | bool | None, configured: EarlyExit | None) -> EarlyExit | None:
    """A request's keys override the config's."""
    if isinstance(asked, EarlyExit):
        return (configured or EarlyExit()).model_copy(update=asked.model_dump(exclude_unset=True))
    if asked is None:
        return configured
    return (configured or EarlyExit()) if asked else None


def check_thinking_off(thinking: Thinking, steering: SteeringRequest) -> None:
    if steering.asks_for_any:
        raise BadRequest("steering and nowait act on the thought, so it cannot be off", "thinking")
    if thinking.early_exit or thinking.model:
        field = "early_exit" if thinking.early_exit else "system2_model"
        raise BadRequest(f"{field} acts on the thought, so it cannot be off", "thinking")


def refuse_prompt_fields(question: Question, reader: str) -> None:
    """Refuses the fields that shape a stock model's prompt, since `reader` would not use them."""
    for field in ("examples", "readout", "layout"):
        if getattr(question, field):
            raise BadRequest(f"applies to System 1 with a stock model, not to {reader}", field)


def _no_system2(thinking: Thinking) -> BadRequest:
    field = "system2_only" if thinking.system2_only else "thinking"
    return BadRequest("this model has no System 2", "system2_model" if thinking.model else field)


def for_thinker(
    info: ModelInfo, thinker: ModelConfig, thinking: Thinking, steering: SteeringRequest
) -> Thinking:
    """Checks the request against System 2's model, and adds the steering that is in force."""
    if thinking.mode != "off" and not info.system2_available:
        raise _no_system2(thinking)
    if unknown := thinking.variables.keys() - info.template_variables - {"enable_thinking"}:
        name = min(unknown)
        field = name if name == "reasoning_effort" else "chat_template_kwargs"
        raise BadRequest(f"the model's chat template has no variable {name[:100]!r}", field)
    effort = thinking.variables.get("reasoning_effort")
    if info.efforts and effort is not None and effort not in info.efforts:
        raise BadRequest(f"this model takes {', '.join(info.efforts)}", "reasoning_effort")
    return replace(thinking, controls=resolve(steering, thinker.steering, info.steering))
