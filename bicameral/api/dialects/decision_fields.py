"""The request fields and the thinking report that all decision dialects share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from bicameral.api.dialects.states import as_text
from bicameral.api.limits import MAX_EXAMPLES
from bicameral.config.decide import EarlyExit
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import Kind, Layout, Probability, Strategy, ThinkingMode
from bicameral.decision.pipeline import Decision
from bicameral.decision.readouts import ReadoutName
from bicameral.decision.types import Example, Question, State, TaskInfo, Thinking, Usage
from bicameral.errors import BadRequest


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class ExampleFields(Fields):
    state: Any
    answer: Any


def _switch_or_rule(value: object) -> EarlyExit | bool | None:
    """A plain union would put the names of its members in an error's field."""
    if value is None or isinstance(value, bool):
        return value
    return EarlyExit.model_validate(value, strict=True)


_ExitField = EarlyExit | bool | None


class DecisionControls(Fields):
    model: str | None = None
    task: str | None = None
    task_version: Annotated[int, Field(ge=1)] | None = None
    strategy: Literal["auto", Strategy] = "auto"
    examples: Annotated[Sequence[ExampleFields], Field(max_length=MAX_EXAMPLES)] = ()
    readout: ReadoutName | None = None
    layout: Layout | None = None
    thinking: Literal["default", ThinkingMode] = "default"
    threshold: Probability | None = None
    think_budget: Annotated[int, Field(ge=0)] | None = None
    early_exit: Annotated[_ExitField, PlainValidator(_switch_or_rule, _ExitField)] = None
    system2_model: Annotated[str, Field(min_length=1)] | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    system2_only: bool = False
    return_reasoning: bool = False
    debug: bool = False
    log_decision: bool = True
    truncate_state: Annotated[int, Field(ge=1)] | None = None

    def question_of(
        self,
        kind: Kind,
        text: str,
        options: tuple[str, ...],
        state: State,
        examples: Sequence[Example],
        task: TaskInfo | None,
    ) -> Question:
        strategy = None if self.strategy == "auto" else self.strategy
        settings = strategy, self.readout, self.layout, task
        return Question(
            kind, text, options, state, tuple(examples), *settings, logged=self.log_decision
        )

    def thinking_params(self) -> Thinking:
        variables = dict(self.chat_template_kwargs)
        effort = self.reasoning_effort
        if effort is not None and variables.setdefault("reasoning_effort", effort) != effort:
            raise BadRequest("differs from the one in chat_template_kwargs", "reasoning_effort")
        mode = None if self.thinking == "default" else self.thinking
        given = mode, self.threshold, self.think_budget, variables, self.system2_only
        return Thinking(*given, early_exit=self.early_exit, model=self.system2_model)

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
        if self.debug and decision.system1:
            report["system1"] = decision.system1.probabilities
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
    """What a reply says about tasks. A field that does not apply is None."""
    task, first = decision.task, decision.system1
    return {
        "task": task and task.name,
        "task_version": task and task.version,
        "id": decision.id,
        "accepted": decision.accepted,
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
    """Empty unless System 2 ran on another model than System 1, or than the one that was asked."""
    thought = [one for one in decisions if one.system2]
    if all(one.usage_by_model.keys() == {one.model} for one in thought):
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
