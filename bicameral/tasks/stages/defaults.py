"""Fills in a stage's settings from its model's, and refuses those that cannot be honoured."""

from dataclasses import asdict

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.steering import SteeringFields
from bicameral.decision.thinking_settings import check_early_exit, exit_rule
from bicameral.decision.types import ModelInfo, Question
from bicameral.errors import BadRequest, NotFound
from bicameral.schemas.settings import Teacher
from bicameral.schemas.stages import StageSettings
from bicameral.steering.settings import SteeringRequest, resolve
from bicameral.tasks.stages.ask import stage_call
from bicameral.tasks.stages.record import FittedStage
from bicameral.tasks.task import recorded_source

THINK_BUDGET = 1024
"""If neither the stage nor its model has one. A certificate must not depend on the context."""


def stage_models(
    config: Config, default: ModelConfig | None, stages: list[StageSettings]
) -> dict[str, ModelConfig]:
    """The language model of each stage that has one. It needs no running model."""
    found: dict[str, ModelConfig] = {}
    for index, stage in enumerate(stages):
        try:
            if stage.stage == "encoder":
                if config.encoder is None:
                    raise BadRequest("the server's config has no encoder")
                continue
            if default is None:
                raise BadRequest("the server's config has no language model")
            if stage.stage == "model":
                model = config.find_model(stage.model) if stage.model else default
            else:
                model = config.system2_model(found.get("model", default), stage.model)
            if not model.decide.enabled:
                raise BadRequest(f"decisions are turned off for {model.name}")
            found[stage.stage] = model
        except (BadRequest, NotFound) as error:
            raise BadRequest(error.message, f"stages[{index}]") from None
    return found


def teacher_stages(
    config: Config, default: ModelConfig | None, teacher: Teacher
) -> list[tuple[StageSettings, ModelConfig]]:
    """A teacher is asked as a stage is, with all the options and no examples."""
    quick = StageSettings(stage="model", shortlist=0, examples=0)
    slow = StageSettings(
        stage="thinking", shortlist=0, examples=0, think_budget=teacher.think_budget
    )
    asked = {"off": [quick], "auto": [quick, slow], "on": [slow]}[teacher.thinking]
    try:
        model = config.find_model(teacher.model) if teacher.model else default
        models = stage_models(config, model, asked)
    except (BadRequest, NotFound) as error:
        raise BadRequest(error.message, "teacher") from None
    return [(stage, models[stage.stage]) for stage in asked]


def with_defaults(
    asked: StageSettings, model: ModelConfig, info: ModelInfo, question: Question, has_encoder: bool
) -> FittedStage:
    """The stage as a version records it, but for its threshold and weights."""
    given = {key for key in asked.model_fields_set if getattr(asked, key)}
    if "shortlist" in given and not question.can_narrow:
        raise BadRequest("applies only to a choice whose options stand alone", "shortlist")
    takes_examples = has_encoder and not (asked.stage == "model" and info.is_trained)
    if "examples" in given and not takes_examples:
        raise BadRequest("need the encoder stage, and a model with no trained head", "examples")
    stage = FittedStage(
        stage="model" if asked.stage == "model" else "thinking",
        model=recorded_source(model.source),
        name=model.name,
        fitted_with=info.identity,
        shortlist=asked.shortlist if question.can_narrow else 0,
        examples=asked.examples if takes_examples else 0,
    )
    if asked.stage == "model":
        own = {
            "prompt_version": info.prompt_version,
            "readout": None if info.is_trained else info.readout,
            # A stage's options have one order, and its bias does the work of a second pass.
            "strategy": "single" if info.strategy == "rotate" else info.strategy,
        }
        stage = stage.model_copy(update=own)
    else:
        stage = _thinking(stage, asked, model, info)
    call = stage_call(stage, model, info, question)
    return stage.model_copy(update={"conditions": call.conditions})


def _thinking(
    stage: FittedStage, asked: StageSettings, model: ModelConfig, info: ModelInfo
) -> FittedStage:
    request = SteeringRequest(steering=asked.steering, nowait=asked.nowait)
    controls = resolve(request, model.steering, info.steering)
    if rule := exit_rule(asked.early_exit, model.decide.early_exit):
        check_early_exit(model, request)
    budgets = asked.think_budget, model.decide.think_budget, THINK_BUDGET
    steering = asdict(controls.steering) if controls.steering else {"strength": 0}
    own = {
        "think_budget": next(budget for budget in budgets if budget is not None),
        "early_exit": rule,
        "steering": SteeringFields(**steering),
        "nowait": controls.nowait,
    }
    return stage.model_copy(update=own)
