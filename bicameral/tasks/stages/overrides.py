"""A request to a version that has stages: what its settings do to them, and its decision."""

import math
from typing import Any

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.pipeline import STAGES_PROTOCOL, Decision
from bicameral.decision.stages import Stage, run
from bicameral.decision.thinking_settings import check_early_exit, check_thinking_off, exit_rule
from bicameral.decision.types import Question, System1Result, Thinking
from bicameral.errors import BadRequest
from bicameral.steering.settings import SteeringRequest
from bicameral.tasks.catalog import stage_model
from bicameral.tasks.stages.cascade import Cascade, Plan
from bicameral.tasks.stages.record import FittedStage, StageRecord


def plan_for(
    config: Config,
    record: StageRecord,
    question: Question,
    thinking: Thinking,
    steering: SteeringRequest,
) -> Plan:
    """A setting that equals the version's own changes nothing."""
    stages = [_with_shortlist(stage, question.shortlist) for stage in record.stages]
    own = stages[-1]
    if own.stage != "thinking":
        return Plan(stages, changed=stages != record.stages)
    if own.threshold is None and thinking.threshold is not None:
        raise BadRequest("has no effect, since thinking is this version's only stage", "threshold")
    if thinking.mode == "off":
        check_thinking_off(thinking, steering)
        if own.threshold is None:
            raise BadRequest("cannot be off, since it is this version's only stage", "thinking")
        return Plan(stages[:-1], changed=True)
    stages[-1] = asked = own.model_copy(update=_changes(config, own, thinking, steering))
    if asked.early_exit and asked != own and (model := stage_model(config, asked)):
        check_early_exit(model, SteeringRequest(steering=asked.steering))
    variables = {k: value for k, value in thinking.variables.items() if k != "enable_thinking"}
    changed = stages != record.stages or bool(variables)
    return Plan(
        stages,
        changed,
        forced=asked.threshold != own.threshold,
        is_steered=bool(variables) or (asked.steering, asked.nowait) != (own.steering, own.nowait),
        variables=variables,
    )


async def decide_in_stages(
    whole: Stage, cascade: Cascade, model: ModelConfig, question: Question, thinking: Thinking
) -> Decision:
    """For a version with a thinking stage, which takes the place of the model's System 2."""
    plan = cascade.plan
    last = plan.stages[-1] if plan.stages and thinking.mode != "off" else None
    if last and plan.is_steered:
        # Ahead of the first stage, so that a refusal does not depend on its confidence.
        await cascade.asker.check(last, question, plan.variables)
    (result,) = await run([whole], question, None)
    assert isinstance(result, System1Result)
    threshold = last.threshold if last else None
    return Decision(
        model=model.name,
        system2_model=result.steps[-1].model,
        protocol=STAGES_PROTOCOL,
        probabilities=result.probabilities,
        mode="off" if last is None else "on" if threshold in (None, math.inf) else "auto",
        threshold=1 if threshold is None else min(1, threshold),
        budget=last.think_budget if last else None,
        system1=result,
        system2=result.steps[-1].thought,
        task=question.task,
        not_accepted=question.not_accepted(result),
    )


def _with_shortlist(stage: FittedStage, shortlist: int | None) -> FittedStage:
    if shortlist is None or stage.threshold is None:
        return stage
    return stage.model_copy(update={"shortlist": shortlist})


def _changes(
    config: Config, own: FittedStage, thinking: Thinking, steering: SteeringRequest
) -> dict[str, Any]:
    threshold = math.inf if thinking.mode == "on" else thinking.threshold
    changes: dict[str, Any] = {
        "threshold": None if own.threshold is None else threshold,
        "think_budget": thinking.budget,
        "nowait": steering.nowait,
        "steering": own.steering.model_copy(update=steering.steering.model_dump(exclude_none=True)),
    }
    if thinking.model:
        thinker = config.system2_model(config.models[0], thinking.model)
        if thinker is not stage_model(config, own):
            changes |= {"model": thinker.source, "name": thinker.name}
    given = {key: value for key, value in changes.items() if value is not None}
    return given | {"early_exit": exit_rule(thinking.early_exit, own.early_exit)}
