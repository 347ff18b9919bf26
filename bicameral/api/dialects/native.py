"""The request and reply bodies of `/v1/decide` and `/v1/decide/info`."""

from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from bicameral.api.dialects.decision_fields import (
    DecisionControls,
    answer_index,
    split_usage,
    task_fields,
    usage_fields,
)
from bicameral.api.dialects.states import read_state
from bicameral.api.images import ImageLoader
from bicameral.config.decide import DecideConfig
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import FIXED_OPTIONS, KINDS, MAX_OPTIONS, Kind
from bicameral.decision.pipeline import Decision
from bicameral.decision.probability import first_maximum
from bicameral.decision.thinking_settings import REASONING_EFFORTS, default_limits
from bicameral.decision.types import Example, ModelInfo, Question, TaskInfo
from bicameral.errors import BadRequest
from bicameral.schemas.label_sets import chosen
from bicameral.schemas.stages import StageAnswer

MAX_ITEMS = 1024
_DEFAULT_KEYS = {"thinking", "threshold", "mix", "system2_model"}
_TASK_KEYS = (
    "kind",
    "question",
    "options",
    "method",
    "features",
    "stages",
    "version",
    "none_label",
)


class DecideRequest(DecisionControls):
    kind: Kind | None = None
    question: str | None = None
    state: Any = None
    options: Annotated[list[str], Field(min_length=2, max_length=MAX_OPTIONS)] | None = None
    debug_info: bool = False
    explain: bool = False

    @model_validator(mode="before")
    @classmethod
    def _empty_options_are_none(cls, fields: dict[str, Any]) -> dict[str, Any]:
        unused = fields.get("kind") in ("noul", "score") and not fields.get("options")
        return {**fields, "options": None} if unused else fields

    async def to_question(self, images: ImageLoader, task: TaskInfo | None) -> Question:
        kind = self.kind or (task.kind if task else None)
        text = task.question if task and self.question is None else self.question
        if kind is None or text is None:
            missing = "question" if kind else "kind"
            raise BadRequest("is required, unless a task supplies it", missing)
        options = FIXED_OPTIONS.get(kind) or tuple(self.options or (task.options if task else ()))
        if not options:
            raise BadRequest(f"a {kind} needs 2 to {MAX_OPTIONS} options", "options")
        if self.options and tuple(self.options) != options:
            problem = f"a {kind} always has the options {', '.join(options)}"
            raise BadRequest(f"{problem}; leave these out, or ask with kind: choice", "options")
        if self.examples and kind == "multilabel":
            raise BadRequest("does not apply to a multilabel", "examples")
        examples = [
            Example(
                await read_state(example.state, images, f"examples[{i}].state"),
                answer_index(example.answer, options, f"examples[{i}].answer"),
            )
            for i, example in enumerate(self.examples)
        ]
        state = await read_state(self.state, images, "state")
        question = self.question_of(kind, text, options, state, examples, task)
        return replace(question, cache_key=self.cache_salt, traced=self.debug_info)


class BatchRequest(DecideRequest):
    """For the OpenAPI document. Each item is checked by itself, with the shared fields."""

    items: Annotated[list[DecideRequest], Field(min_length=1, max_length=MAX_ITEMS)]


def decide_reply(asked: DecideRequest, question: Question, decision: Decision) -> dict[str, Any]:
    index, usage = first_maximum(decision.probabilities), decision.usage
    answer: dict[str, Any] = {"choice_index": index, "choice": question.options[index]}
    if question.kind == "multilabel":
        answer = {"choices": chosen(question.options, decision.probabilities)}
    reply: dict[str, Any] = {
        "kind": question.kind,
        "effective_kind": question.kind,
        "options": question.options,
        "probabilities": decision.probabilities,
        **answer,
        "calibrated": decision.calibrated,
        "adaptation": decision.adaptation,
        "protocol": decision.protocol,
        "model": decision.model,
        "usage": usage_fields(usage) | split_usage([decision], "by_model"),
        "num_model_requests": usage.passes,
    }
    if decision.label_mass is not None:
        reply["label_mass"] = decision.label_mass
    if report := asked.thinking_report(decision):
        reply["thinking"] = report
    reply |= {key: value for key, value in task_fields(decision).items() if value is not None}
    if decision.system2:
        reply |= decision.controls.echo()
    if asked.debug and decision.steps:
        keys = StageAnswer.model_fields
        reply["stages"] = [{key: getattr(step, key) for key in keys} for step in decision.steps]
    if asked.debug_info:
        reads = decision.system1.reads if decision.system1 else ()
        reply["debug_info"] = {"reads": list(map(asdict, reads))}
    if asked.system2_only:
        reply["system"] = 2
    return reply


def _task_entry(task: TaskInfo) -> dict[str, Any]:
    return {key: getattr(task, key) for key in _TASK_KEYS} | task.policy.budget.model_dump()


def brief_reply(config: Config, model: ModelConfig | None, tasks: list[TaskInfo]) -> dict[str, Any]:
    """On a server with no language model, `model` in the reply is the encoder."""
    budget, rule = default_limits(model, config.system2_model(model)) if model else (None, None)
    defaults = (model.decide if model else DecideConfig()).model_dump(include=_DEFAULT_KEYS)
    defaults |= {"think_budget": budget, "early_exit": rule and rule.model_dump()}
    entries = {task.name: _task_entry(task) for task in tasks}
    name = model.name if model else config.encoder and config.encoder.source
    return {"model": name, "defaults": defaults, "tasks": entries}


def info_reply(brief: dict[str, Any], info: ModelInfo) -> dict[str, Any]:
    has_effort = "reasoning_effort" in info.template_variables
    return {
        "protocol": info.protocol,
        "model": info.name,
        "model_type": info.model_type,
        "family": info.family,
        "dtype": info.dtype,
        "generates": info.generates,
        "max_num_seqs": info.batch_size,
        "thought_markers": info.markers and [info.markers.start, info.markers.end],
        "max_options": info.max_options,
        "native_choice_options": info.native_choice_options,
        "temperatures": {kind: info.temperatures.get(kind, 1.0) for kind in KINDS},
        "prompt_version": None if info.is_trained else info.prompt_version,
        "conditions": info.defaults.model_dump(),
        "calibrated_for": {kind: one.model_dump() for kind, one in info.calibrated_for.items()},
        "defaults": {
            "strategy": info.strategy,
            "shortlist": info.defaults.shortlist,
            **brief["defaults"],
        },
        "tasks": brief["tasks"],
        "system2_available": info.system2_available,
        "reasoning_controls": {
            "enable_thinking": "enable_thinking" in info.template_variables,
            "reasoning_effort": (info.efforts or REASONING_EFFORTS) if has_effort else None,
            "think_budget": "the most tokens to think for; by default, what the context leaves",
        },
    }
