"""Tries one stage on the held-out answers of those before it, and reports what it adds."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from bicameral.data.labelled_rows import MIN_ROWS
from bicameral.errors import BadRequest
from bicameral.schemas.stages import CostPoint, StageReport, StageSettings
from bicameral.tasks.fitting.folds import Mask
from bicameral.tasks.fitting.metrics import Floats, Ints, clearly_lower
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.stages.combination import (
    Case,
    combined_held_out,
    fit_weights,
    least_sure_with,
    squared_errors,
    threshold_for,
)
from bicameral.tasks.stages.record import FittedStage

Asked = Sequence[tuple[Case, int] | None]
"""For each row, a stage's answer and its cost in tokens, or None if the text is too long."""
AskRows = Callable[[Ints, Floats], Awaitable[Asked]]
"""Takes rows, and the earlier stages' probabilities for them."""

_MIN_TRIED = 20
_COST_POINTS = 8
_USUAL_THRESHOLD = 0.8
"""For a stage that was asked for and does not pay, so that the rows cannot choose one."""
_REPORTED = {
    "model": {"shortlist", "examples"},
    "thinking": {"shortlist", "examples", "think_budget", "early_exit", "steering", "nowait"},
}


@dataclass(frozen=True)
class Answers:
    """The held-out answers of the stages so far. Any prefix is a random sample of the rows."""

    rows: Ints
    labels: Ints
    probabilities: Floats
    reached: Mask
    """Whether the last stage answered. A text that skips a stage skips the later ones."""
    tokens: Floats

    def __getitem__(self, part: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[part] for field in fields(self)))

    @property
    def confidence(self) -> Floats:
        return np.asarray(self.probabilities.max(1))

    @property
    def right(self) -> Mask:
        return np.asarray(self.probabilities.argmax(1) == self.labels)

    @property
    def squared_errors(self) -> Floats:
        return squared_errors(self.probabilities, self.labels)

    def under(self, threshold: float | None) -> Mask:
        return self.reached & (self.confidence < (np.inf if threshold is None else threshold))


@dataclass(frozen=True)
class Trial:
    stage: FittedStage
    before: Answers
    tried: Answers
    """With the stage's answer to every row that it was tried on. Those rows are `reached`."""
    unaided: Answers
    """The same with no opinion from the stage, so that a mere refit of a bias is not its gain."""

    def at(self, threshold: float | None) -> Answers:
        """The answers if the stage had this threshold."""
        before, passed = self.before, self.before.under(threshold) & self.tried.reached
        return replace(
            before,
            probabilities=np.where(passed[:, None], self.tried.probabilities, before.probabilities),
            reached=passed,
            tokens=np.where(passed, self.tried.tokens, before.tokens),
        )

    @property
    def after(self) -> Answers:
        return self.at(self.stage.threshold)

    @property
    def helps(self) -> bool:
        """Whether it made more answers right than wrong."""
        return all(self.tried.right.sum() > one.right.sum() for one in (self.before, self.unaided))

    @property
    def pays(self) -> bool:
        """Whether it also improves the probabilities, by a one-sided test at 95%."""
        own = self.tried.reached
        errors = self.tried.squared_errors[own], self.unaided.squared_errors[own]
        return self.helps and clearly_lower(*errors)

    def accuracy(self, answers: Answers, earlier: float | None) -> float:
        """`earlier`, which is of more rows, plus the gain on these. Their luck is then no gain."""
        luck = 0 if earlier is None else self.before.right.mean() - earlier
        return float(np.clip(answers.right.mean() - luck, 0, 1))

    def report(self, kept: bool, earlier: float | None) -> StageReport:
        stage, before, after = self.stage, self.before, self.after
        doubt = (
            f"it was not clearly better on the {self.tried.reached.sum()} rows that it was tried on"
        )
        return StageReport(
            stage=stage.stage,
            model=stage.name,
            kept=kept,
            reason=None if self.pays or stage.threshold is None else doubt,
            settings=stage.model_dump(include=_REPORTED[stage.stage], exclude_none=True),
            rows=len(after.rows),
            threshold=stage.threshold,
            share=float(after.reached.mean()),
            tokens=float((after.tokens - before.tokens).mean()),
            accuracy=self.accuracy(after, earlier),
            fixed=0 if stage.threshold is None else int((after.right & ~before.right).sum()),
            broken=0 if stage.threshold is None else int((before.right & ~after.right).sum()),
        )

    def cost_points(self, earlier: float | None) -> list[CostPoint]:
        """At thresholds from none of the rows that it was tried on to all of them."""
        thresholds: list[float | None] = [None]
        if self.stage.threshold is not None:
            confidence = self.before.confidence[self.before.reached]
            counts = np.linspace(0, self.tried.reached.sum(), _COST_POINTS + 1).round().astype(int)
            thresholds = [*sorted({threshold_for(confidence, count) for count in counts})]
        return [
            CostPoint(
                stage=self.stage.stage,
                threshold=threshold,
                share=float((answers := self.at(threshold)).reached.mean()),
                tokens=float(answers.tokens.mean()),
                error=1 - self.accuracy(answers, earlier),
            )
            for threshold in thresholds
        ]


async def try_stage(
    stage: FittedStage,
    before: Answers,
    ask: AskRows,
    resources: Resources,
    asked: StageSettings,
    *,
    is_first: bool,
) -> Trial:
    """It is asked about at most `trial_rows` rows, and about none that it would never get."""
    confidence = before.confidence[before.reached]
    if len(confidence) < MIN_ROWS:
        needs = f"the {stage.stage} stage needs {MIN_ROWS} different rows that reach it"
        raise BadRequest(f"{needs}, and there are {len(confidence)}", "stages")
    limit = None if is_first else _highest_threshold(asked, confidence, len(before.rows))
    wanted = before.under(limit and max(limit, threshold_for(confidence, _MIN_TRIED)))
    if wanted.sum() < MIN_ROWS:  # The earlier stage gives most rows the same probability.
        wanted = before.reached
    sample = wanted.cumsum() <= asked.trial_rows
    before, own = before[sample], np.flatnonzero(wanted[sample])

    found = await ask(before.rows[own], before.probabilities[own])
    return await resources.compute(_fitted, stage, asked, before, limit, own, found)


def _fitted(
    stage: FittedStage,
    asked: StageSettings,
    before: Answers,
    limit: float | None,
    own: Ints,
    found: Asked,
) -> Trial:
    """`found` has the stage's answers to the rows at the places `own`."""
    own, answers = own[[one is not None for one in found]], [one for one in found if one]
    if len(own) < MIN_ROWS:
        raise BadRequest(f"too many of the rows are too long for the {stage.stage} stage", "stages")
    cases, labels = [case for case, _ in answers], before.labels[own]
    reached, tokens = np.isin(np.arange(len(before.rows)), own), before.tokens.copy()
    tokens[own] += [cost for _, cost in answers]

    def combined(cases: list[Case]) -> Answers:
        probabilities = before.probabilities.copy()
        probabilities[own] = combined_held_out(cases, labels)
        return replace(before, probabilities=probabilities, reached=reached, tokens=tokens)

    silent = [replace(case, opinion=[1.0] * len(case.shown)) for case in cases]
    trial = Trial(stage, before, combined(cases), combined(silent))
    if limit is not None and asked.threshold is None:
        limit = min(limit, _paying_threshold(trial) if trial.helps else _USUAL_THRESHOLD)
    fitted = {"threshold": limit, "weights": fit_weights(cases, labels)}
    return replace(trial, stage=stage.model_copy(update=fitted))


def _highest_threshold(asked: StageSettings, confidence: Floats, rows: int) -> float:
    """Unless one is given, a text is not passed on if the earlier stages expect no error in it."""
    with_errors = threshold_for(confidence, least_sure_with(confidence, 1 - confidence))
    return min(
        asked.threshold or with_errors, threshold_for(confidence, int(asked.max_share * rows))
    )


def _paying_threshold(trial: Trial) -> float:
    """The lowest that keeps nearly all of the stage's gain in accuracy."""
    before, own = trial.before, trial.before.reached
    gains = (trial.tried.right.astype(float) - before.right)[own]
    return threshold_for(before.confidence[own], least_sure_with(before.confidence[own], gains))
