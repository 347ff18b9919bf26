"""Asks one stage's language model about one text. Fitting and predicting both ask it here."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.narrowing import likeliest
from bicameral.decision.stages import Systems
from bicameral.decision.thinking_settings import for_thinker
from bicameral.decision.types import (
    Distribution,
    Example,
    ModelInfo,
    Question,
    System2Result,
    Thinking,
    TracedRead,
    Usage,
)
from bicameral.errors import Conflict
from bicameral.model.identity import Identity
from bicameral.steering.settings import SteeringRequest
from bicameral.tasks.catalog import stage_model
from bicameral.tasks.stages.record import FittedStage

Row = tuple[str, int]
"""A text and its answer."""

_TEMPLATE_FLAGS = ("chat_template", "default_chat_template_kwargs")
_SAMPLING_FLAGS = ("generation_config", "override_generation_config")


@dataclass(frozen=True)
class Opinion:
    """A stage's own answer, before it is combined with the earlier ones."""

    probabilities: Distribution
    """For the options that it was shown."""
    usage: Usage
    finished: bool = True
    thought: System2Result | None = None
    """None for an opinion that was stored."""
    model: str = ""
    warning: str | None = None
    reads: tuple[TracedRead, ...] = ()


@dataclass(frozen=True)
class Call:
    model: str
    question: Question
    thinking: Thinking | None
    source: str
    identity: Identity
    conditions: dict[str, Any]


def nearest(rows: Sequence[Row], similarities: NDArray[Any]) -> Iterable[Row]:
    """The nearest first, without those whose similarity is minus infinity."""
    order = np.argsort(-similarities, kind="stable")
    return (rows[index] for index in order if np.isfinite(similarities[index]))


def narrowed(
    stage: FittedStage, question: Question, earlier: Distribution, neighbours: Iterable[Row]
) -> tuple[list[int], Question]:
    """The options that the stage is shown, and the question with only those, and examples."""
    shown = likeliest(earlier, stage.shortlist)
    on_offer = (row for row in neighbours if row[1] in shown)
    rows = list(islice(on_offer, stage.examples))[::-1]
    examples = tuple(Example((text,), answer) for text, answer in rows)
    return shown, replace(question, examples=examples).showing(shown)


class Asker:
    def __init__(self, config: Config, systems: Systems) -> None:
        self._config, self._systems = config, systems

    async def ask(
        self, stage: FittedStage, question: Question, variables: dict[str, Any] | None = None
    ) -> Opinion:
        """`variables` are a request's own, for the chat template of a thought."""
        call = await self.check(stage, question, variables)
        opinion = await self._opinion(call)
        return replace(
            opinion, model=call.model, warning=stage.mismatch(call.identity, call.conditions)
        )

    async def check(
        self, stage: FittedStage, question: Question, variables: dict[str, Any] | None = None
    ) -> Call:
        """The call that would be made. Raises BadRequest if the model cannot take it."""
        if (model := stage_model(self._config, stage)) is None:
            raise Conflict(f"the config lacks {stage.model}, which a stage needs", "task")
        return stage_call(stage, model, await self._systems.info(model.name), question, variables)

    async def _opinion(self, call: Call) -> Opinion:
        if call.thinking is None:
            result = await self._systems.system1(call.model, call.question)
            return Opinion(result.probabilities, result.usage, reads=result.reads)
        thought = await self._systems.system2(call.model, call.question, call.thinking)
        thought = replace(thought, controls=call.thinking.controls)
        return Opinion(thought.probabilities, thought.usage, thought.finished, thought)


def stage_call(
    stage: FittedStage,
    model: ModelConfig,
    info: ModelInfo,
    question: Question,
    variables: dict[str, Any] | None = None,
) -> Call:
    """Asks with the stage's settings. Those that only the config can set become `conditions`."""
    question = replace(
        question, task=None, ordered=False, shortlist=0, fingerprint=info.fingerprint
    )
    steering, thinking = model.steering, None
    conditions: dict[str, Any] = {
        "profile": model.profile.model_dump(exclude_none=True),
        "steering.heads": steering.heads and [steering.heads.name, steering.head_mode],
        **{f"engine.{flag}": model.engine.get(flag) for flag in _TEMPLATE_FLAGS},
    }
    if stage.stage == "model":
        question = replace(
            question,
            prompt_version=stage.prompt_version,
            readout=stage.readout,
            strategy=stage.strategy,
            layout="question_first" if stage.readout else None,
        )
        own = model.decide.model_dump(include={"prune_below", "tournament_merge"})
        conditions |= {f"decide.{key}": value for key, value in own.items()}
        conditions["decide.prompt"] = info.defaults.prompt
        conditions["chat template or adapter"] = info.prompt_files
    else:
        asked = Thinking(
            mode="on",
            budget=stage.think_budget,
            variables=variables or {},
            early_exit=stage.early_exit,
            with_examples=True,
        )
        controls = SteeringRequest(steering=stage.steering, nowait=stage.nowait)
        thinking = for_thinker(info, model, asked, controls)
        conditions |= {f"engine.{flag}": model.engine.get(flag) for flag in _SAMPLING_FLAGS}
        conditions["sampling"] = model.sampling.model_dump(
            exclude={"max_tokens"}, exclude_none=True
        )
        conditions["chat template"] = info.template_digest
        conditions["decide.instruction"] = model.decide.instruction
        conditions["steering.nowait_bias"] = steering.nowait_bias if stage.nowait else None
        if applied := thinking.controls.steering:
            conditions["steering"] = asdict(applied) | {
                "file": info.steering.directions[applied.direction].digest,
                "split_delimiters": steering.split_delimiters,
                "probe": steering.probe and steering.probe.name,
            }
    given = {key: value for key, value in conditions.items() if value not in (None, {})}
    return Call(model.name, question, thinking, stage.model, info.identity, given)
