"""Fits a version that answers in stages, and under `auto` keeps those that pay."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bicameral.config.model import ModelConfig
from bicameral.data.labelled_rows import MIN_ROWS
from bicameral.decision.types import Question
from bicameral.errors import BadRequest, PromptTooLong
from bicameral.schemas.stages import STAGES, CostPoint, StageReport, StageSettings
from bicameral.tasks import classifiers
from bicameral.tasks.fitting.background import BackgroundModels, StoredAsker, each
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.held_out import HeldOut
from bicameral.tasks.fitting.methods import Best, fit_on_encoder
from bicameral.tasks.fitting.metrics import Floats, Ints, clearly_lower
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.stages.ask import Row, narrowed, nearest
from bicameral.tasks.stages.combination import Case, squared_errors
from bicameral.tasks.stages.defaults import stage_models, with_defaults
from bicameral.tasks.stages.record import FittedStage, StageRecord
from bicameral.tasks.stages.trial import Answers, Asked, Trial, try_stage
from bicameral.tasks.task import described
from bicameral.tasks.text import text_key
from bicameral.tasks.version import TaskVersion

FIRST_ROUND_ROWS = 40
"""Under `auto`, a stage that has not helped on so many rows is tried no further."""
MAX_EXAMPLES = 1024
MAX_EXAMPLE_LENGTH = 1000
_USUAL_QUANTILE = 0.1
_MIN_SIMILARITY = 0.05


async def fit_stages(
    data: TrainingSet, asked: list[StageSettings] | Literal["auto"], resources: Resources
) -> TaskVersion:
    await resources.compute(lambda: data.groups)  # Slow, and else first needed on the event loop.
    is_auto, config = asked == "auto", resources.config
    if asked == "auto":
        if not (resources.model and resources.model.decide.enabled) or len(data.rows) < MIN_ROWS:
            return await fit_task(data, "auto", resources)
        asked = [StageSettings(stage=name) for name in STAGES[config.encoder is None :]]
    models = stage_models(config, resources.model, asked)
    if not models:
        return await fit_task(data, "encoder", resources)
    fit = _Fit(data, resources, BackgroundModels(resources), is_auto, _chance(data))
    if asked[0].stage == "encoder":
        await fit.begin_with(await fit_on_encoder(data, resources))
    for stage in asked:
        if stage.stage != "encoder":
            await fit.add(stage, models[stage.stage])
    return await fit.version()


def _chance(data: TrainingSet) -> Answers:
    """What comes before any stage, for one row of each group that a person has labelled.

    They are ordered by their hashes, so that a refit with more rows tries mostly the same ones.
    """
    labelled = np.array([index for index, row in enumerate(data.rows) if not row.by_model], int)
    distinct = labelled[np.unique(data.groups[labelled], return_index=True)[1]]
    rows = np.array(sorted(distinct, key=lambda index: text_key(data.texts[index])), int)
    even = np.full((len(rows), len(data.options)), 1 / len(data.options))
    return Answers(rows, data.answers[rows], even, np.ones(len(rows), bool), np.zeros(len(rows)))


@dataclass
class _Fit:
    data: TrainingSet
    resources: Resources
    models: BackgroundModels
    is_auto: bool
    answers: Answers
    encoder: Best | None = None
    neighbours: "_Neighbours | None" = None
    stages: list[FittedStage] = field(default_factory=list)
    reports: list[StageReport] = field(default_factory=list)
    points: list[CostPoint] = field(default_factory=list)

    async def begin_with(self, encoder: Best) -> None:
        data, rows = self.data, self.answers.rows
        if encoder.held_out is None:
            raise BadRequest(f"need at least {MIN_ROWS} different rows", "stages")
        vectors = await self.resources.embeddings(data.texts)
        answers = replace(self.answers, probabilities=encoder.held_out.of_rows(rows))
        answers = answers[vectors[rows].any(1)]
        shares = np.bincount(data.answers, minlength=len(data.options)) / len(data.answers)
        guessing = squared_errors(np.tile(shares, (len(answers.rows), 1)), answers.labels)
        pays, accuracy = clearly_lower(answers.squared_errors, guessing), answers.right.mean()
        report = StageReport(
            stage="encoder",
            model=encoder.version.task.model,
            kept=pays or not self.is_auto,
            reason=None if pays else "it was not clearly better than guessing",
            rows=len(answers.rows),
            share=1,
            tokens=0,
            accuracy=accuracy,
        )
        self.reports.append(report)
        if report.kept:
            self.encoder, self.answers = encoder, answers
            self.neighbours = _Neighbours(data, vectors, answers.rows)
            point = CostPoint(
                stage="encoder", threshold=None, share=1, tokens=0, error=1 - accuracy
            )
            self.points.append(point)

    async def add(self, asked: StageSettings, model: ModelConfig) -> None:
        is_first = self.encoder is None and not self.stages
        is_optional = self.is_auto and not is_first
        try:
            trial = await self._trial(asked, model, is_first)
        except BadRequest as error:
            if not is_optional:
                raise
            reason = f"it could not be tried: {error.message}"
            self.reports.append(
                StageReport(stage=asked.stage, model=model.name, kept=False, reason=reason)
            )
            return
        kept = trial.pays or not is_optional
        earlier = next((one.accuracy for one in reversed(self.reports) if one.kept), None)
        self.reports.append(trial.report(kept, earlier))
        self.points += trial.cost_points(earlier)
        if kept:
            self.stages.append(trial.stage)
            self.answers = trial.after

    async def _trial(self, asked: StageSettings, model: ModelConfig, is_first: bool) -> Trial:
        data, models = self.data, self.models
        info = await models.info(model.name)
        if self.is_auto and asked.stage == "thinking" and info.markers is None:
            raise BadRequest(f"{model.name} is not a reasoning model")
        question = Question(data.kind, data.question, data.options)
        stage = with_defaults(asked, model, info, question, self.encoder is not None)
        if is_first:
            stage = stage.model_copy(update={"shortlist": 0})
        question = replace(question, options=described(data.kind, data.options, data.descriptions))
        ask = partial(self._ask_rows, StoredAsker(models), stage, question)
        attempt = partial(try_stage, stage, self.answers, ask, self.resources, is_first=is_first)
        if self.is_auto and not is_first:
            brief = await attempt(asked.model_copy(update={"trial_rows": FIRST_ROUND_ROWS}))
            if not brief.helps:
                return brief
        return await attempt(asked)

    async def _ask_rows(
        self, asker: StoredAsker, stage: FittedStage, question: Question, rows: Ints, before: Floats
    ) -> Asked:
        async def one(place: int) -> tuple[Case, int] | None:
            row, earlier = rows[place], before[place].tolist()
            near = self.neighbours.of(row) if self.neighbours and stage.examples else ()
            about = replace(question, state=(self.data.texts[row],))
            shown, asked = narrowed(stage, about, earlier, near)
            try:
                opinion = await asker.ask(stage, asked)
            except PromptTooLong:
                return None
            case = Case(earlier, shown, opinion.probabilities, opinion.finished)
            return case, opinion.usage.computed_tokens

        return await each(one, range(len(rows)), self.resources, f"Trying the {stage.stage} stage")

    async def version(self) -> TaskVersion:
        data, encoder, neighbours = self.data, self.encoder, self.neighbours
        report: dict[str, Any] = {
            "stages": [one.model_dump() for one in self.reports],
            "error_by_cost": [one.model_dump() for one in self.points],
        }
        held_out, record = HeldOut(self.answers.rows, self.answers.probabilities), None
        if not (encoder and neighbours):
            first, fitted = self.stages[0], await classifiers.for_stages_alone(data, self.resources)
            fitted, record = replace(fitted, held_out=held_out), StageRecord(stages=self.stages)
            return data.version(first.model, first.fitted_with, fitted, record, **report)
        if not self.stages:
            return encoder.version.with_report(**report)
        shows_rows = any(stage.examples for stage in self.stages)
        record = StageRecord(
            stages=self.stages,
            examples=neighbours.examples if shows_rows else [],
            usual_similarity=await self.resources.compute(neighbours.usual_similarity),
        )
        own = encoder.version.task
        assert own.fitted_with is not None
        report["compared"] = own.report["compared"]
        fitted = replace(encoder.fitted, held_out=held_out)
        more = {"examples": neighbours.embeddings} if record.examples else {}
        version = await self.resources.compute(
            data.version, own.model, own.fitted_with, fitted, record, more, **report
        )
        # The later stages were tried on only some of the rows.
        return replace(version, held_out={**encoder.version.held_out, **version.held_out})


class _Neighbours:
    """The rows that a stage may be shown as examples."""

    def __init__(self, data: TrainingSet, vectors: NDArray[np.float32], rows: Ints) -> None:
        self._vectors, self._sample = vectors, rows[:MAX_EXAMPLES]
        short = [row for row in rows.tolist() if len(data.texts[row]) <= MAX_EXAMPLE_LENGTH]
        self._rows = np.array(short[:MAX_EXAMPLES], int)
        self.examples = [(data.texts[row], data.rows[row].answer) for row in self._rows]
        self.embeddings = vectors[self._rows]

    def of(self, row: int) -> list[Row]:
        """Without the row itself. Its near-duplicates are not among the examples."""
        similarities = np.where(self._rows == row, -np.inf, self.embeddings @ self._vectors[row])
        return list(nearest(self.examples, similarities))

    def usual_similarity(self) -> float:
        similarities = self._vectors[self._sample] @ self._vectors[self._sample].T
        np.fill_diagonal(similarities, 0)
        return float(np.clip(np.quantile(similarities.max(1), _USUAL_QUANTILE), _MIN_SIMILARITY, 1))
