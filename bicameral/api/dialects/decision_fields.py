"""The request fields and the thinking report that all decision dialects share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from bicameral.api.dialects.near_misses import STEERING_FIELDS, near_miss
from bicameral.api.dialects.states import as_text
from bicameral.api.limits import MAX_EXAMPLES
from bicameral.config.decide import ExitSwitch
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import Kind, Layout, Probability, Shortlist, Strategy, ThinkingMode
from bicameral.decision.pipeline import Decision
from bicameral.decision.readouts import ReadoutName
from bicameral.decision.types import Example, Question, State, TaskInfo, Thinking, Usage
from bicameral.errors import BadRequest
from bicameral.schemas.settings import Subject

_OPTION_FIELDS = ("options", "choices", "levels", "criteria")
"""What the dialects call a question's options."""


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class SpellCheckedFields(Fields):
    """Refuses a near miss of a field's name, and ignores any other unknown field."""

    @classmethod
    @cache
    def known_fields(cls) -> frozenset[str]:
        return frozenset(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _no_near_miss(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (found := near_miss(fields, cls.known_fields())):
            raise _field_error(*found)
        return fields


class QuestionFields(SpellCheckedFields):
    """One of a dialect's questions. It refuses options in a field that its type does not read."""

    @model_validator(mode="before")
    @classmethod
    def _no_ignored_options(cls, fields: Any) -> Any:
        for name in _OPTION_FIELDS:
            if isinstance(fields, dict) and fields.get(name) and name not in cls.model_fields:
                own = [one for one in _OPTION_FIELDS if one in cls.model_fields]
                problem = f"takes {own[0]} instead" if own else "has no options"
                raise _field_error(name, f"a question of this type {problem}")
        return fields


def _field_error(name: str, problem: str) -> ValidationError:
    """Unlike a ValueError, it has the field's name in its location."""
    details = InitErrorDetails(type="value_error", loc=(name,), input=None, ctx={"error": problem})
    return ValidationError.from_exception_data("request", [details])


class ExampleFields(Fields):
    state: Any
    answer: Any


class DecisionControls(SpellCheckedFields):
    model: str | None = None
    task: str | None = None
    task_version: Annotated[int, Field(ge=1)] | None = None
    strategy: Literal["auto", Strategy] = "auto"
    examples: Annotated[Sequence[ExampleFields], Field(max_length=MAX_EXAMPLES)] = ()
    readout: ReadoutName | None = None
    layout: Layout | None = None
    shortlist: Shortlist | None = None
    thinking: Literal["default", ThinkingMode] = "default"
    threshold: Probability | None = None
    think_budget: Annotated[int, Field(ge=0)] | None = None
    early_exit: ExitSwitch = None
    system2_model: Annotated[str, Field(min_length=1)] | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    system2_only: bool = False
    return_reasoning: bool = False
    debug: bool = False
    log_decision: bool = True
    subject: Subject | None = None
    truncate_state: Annotated[int, Field(ge=1)] | None = None
    cache_salt: Annotated[str, Field(max_length=1024)] | None = None

    @classmethod
    @cache
    def known_fields(cls) -> frozenset[str]:
        return STEERING_FIELDS.union(cls.model_fields)

    def question_of(
        self,
        kind: Kind,
        text: str,
        options: tuple[str, ...],
        state: State,
        examples: Sequence[Example],
        task: TaskInfo | None,
    ) -> Question:
        return Question(
            kind,
            text,
            options,
            state,
            tuple(examples),
            strategy=None if self.strategy == "auto" else self.strategy,
            readout=self.readout,
            layout=self.layout,
            shortlist=self.shortlist,
            task=task,
            logged=self.log_decision,
            subject=self.subject,
        )

    def thinking_params(self) -> Thinking:
        variables = dict(self.chat_template_kwargs)
        effort = self.reasoning_effort
        if effort is not None and variables.setdefault("reasoning_effort", effort) != effort:
            raise BadRequest("differs from the one in chat_template_kwargs", "reasoning_effort")
        mode = None if self.thinking == "default" else self.thinking
        given = mode, self.threshold, self.think_budget, variables, self.system2_only
        return Thinking(
            *given,
            early_exit=self.early_exit,
            model=self.system2_model,
            returned=self.return_reasoning,
        )

    def thinking_report(self, decision: Decision) -> dict[str, Any] | None:
        if decision.mode == "off":
            return None
        report: dict[str, Any] = {
            "mode": decision.mode,
            "threshold": decision.threshold,
            "budget": decision.budget,
            "used": decision.system2 is not None,
        }
        if variables := self.thinking_params().variables:
            report["chat_template_kwargs"] = variables
        if self.debug and (before := decision.before_thought):
            report["system1"] = before
        if thought := decision.system2:
            report["model"] = decision.system2_model
            report["ended_early"] = thought.ended_early
            report["think_tokens"] = thought.tokens
            report["think_seconds"] = thought.seconds
            report["finished_within_budget"] = thought.finished
            if self.return_reasoning:
                report["reasoning"] = thought.reasoning
            if self.debug:
                report["system2"] = thought.probabilities
        return report


def task_fields(decision: Decision) -> dict[str, Any]:
    """What a reply says about tasks and the encoder. A field that does not apply is None."""
    task, first = decision.task, decision.system1
    return {
        "task": task and task.name,
        "task_version": task and task.version,
        "id": decision.id,
        "stage": task and decision.stage,
        "stage_skipped": first and first.skipped and first.skipped.model_dump(),
        "shortlist": first and first.shortlist and first.shortlist.model_dump(),
        "accepted": decision.accepted,
        "not_accepted": decision.not_accepted,
        "out_of_scope": first and first.out_of_scope,
        "encoder": first and first.encoder,
        "task_warning": first and first.warning,
        "task_skipped": decision.skipped and asdict(decision.skipped),
    }


def usage_fields(usage: Usage) -> dict[str, int]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "cached_tokens": usage.cached_tokens,
    }


def split_usage(decisions: Sequence[Decision], key: str) -> dict[str, Any]:
    """Empty unless a later stage ran, and some of the work was not that of the model asked."""
    passed_on = [one for one in decisions if one.system2 or len(one.steps) > 1]
    if all(one.usage_by_model.keys() == {one.model} for one in passed_on):
        return {}
    totals: dict[str, Usage] = defaultdict(Usage)
    for name, usage in (pair for one in decisions for pair in one.usage_by_model.items()):
        totals[name] += usage
    return {key: {name: usage_fields(usage) for name, usage in totals.items()}}


def deciding_model(config: Config, name: str | None) -> ModelConfig:
    model = config.find_model(name)
    if not model.decide.enabled:
        raise BadRequest(f"decisions are turned off for {model.name}", "model")
    if name in model.adapter_names and not (model.decide.head and name == model.decide.head.name):
        raise BadRequest(f"{name} is an adapter for chat, not a decision head", "model")
    return model


def answer_index(answer: Any, options: Sequence[str], field: str) -> int:
    """An example's answer is an option's text; true, false and 0 to 5 may come unquoted."""
    if (text := as_text(answer)) not in options:
        raise BadRequest(f"{text[:100]!r} is not one of the options", field)
    return options.index(text)
