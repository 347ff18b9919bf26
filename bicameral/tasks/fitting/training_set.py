"""A question and its labelled rows, as a fit sees them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind
from bicameral.data.labelled_rows import (
    MIN_PER_LABEL,
    MIN_ROWS,
    LabelledRow,
    distinct_rows,
    shortfall,
)
from bicameral.decision.answers import answer_of
from bicameral.decision.options import spelled_out
from bicameral.errors import BadRequest
from bicameral.model.identity import Identity
from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.classifiers.protocol import Fitted, Tensors
from bicameral.tasks.fitting.duplicates import near_duplicate_groups
from bicameral.tasks.fitting.folds import FOLDS, Mask
from bicameral.tasks.fitting.held_out import HeldOut, held_out_figures
from bicameral.tasks.fitting.metrics import Ints
from bicameral.tasks.fitting.set_metrics import truth_table
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.stages.record import StageRecord
from bicameral.tasks.task import Answerer, Task, recorded_source
from bicameral.tasks.version import HeldOutAnswer, TaskVersion

_TRIAL_ROWS = 100
_MAX_EXAMPLES = 20


class Example(NamedTuple):
    """A text with its label as it was written."""

    origin: str
    state: str
    label: str
    by_model: bool = False


@dataclass(frozen=True)
class TrainingSet:
    kind: Kind
    question: str
    options: tuple[str, ...]
    rows: Sequence[LabelledRow]
    descriptions: dict[str, str] = field(default_factory=dict)
    none_label: str | None = None
    source: str = "the task"
    outside: Sequence[str] = ()
    """Texts that are labelled as fitting no option."""
    pool: Sequence[str] = ()
    """Texts that have no label."""
    label_sets: tuple[str, ...] = ()
    """Under `multilabel`, these are what a row's answer is an index of."""

    @classmethod
    def of(
        cls, settings: TaskSettings, examples: Sequence[Example], source: str = "the task"
    ) -> Self:
        """The examples whose label is an option or the `none_label`. Only people's add options."""
        labels = Labels(settings, dict.fromkeys(one.label for one in examples if not one.by_model))
        if len(options := tuple(labels.options)) < 2:
            found = f"only the label {options[0]!r}" if options else "no label to learn"
            raise BadRequest(f"the rows of {source} have {found}, and two are needed")
        spelled = {label: labels.find(label) for label in {one.label for one in examples}}
        sets = tuple(sorted(filter(None, set(spelled.values())))) if settings.is_multilabel else ()
        rows, outside, answers = [], [], {name: i for i, name in enumerate(sets or options)}
        for one in examples:
            if (label := spelled[one.label]) is not None and label in answers:
                rows.append(LabelledRow(one.origin, one.state, answers[label], one.by_model))
            elif label is not None:
                outside.append(one.state)
        return cls(
            kind=settings.kind,
            question=settings.question,
            options=options,
            rows=distinct_rows(rows),
            descriptions=settings.descriptions,
            none_label=settings.none_label,
            source=source,
            outside=sorted(outside),
            label_sets=sets,
        )

    def with_model_labels(self, labels: Mapping[str, str]) -> Self:
        """Texts of the pool become rows. A label must be spelled as the options are."""
        new = sorted(set(labels.values()) - set(self.label_sets)) if self.is_multilabel else []
        grown = replace(self, label_sets=(*self.label_sets, *new))
        answers = {name: index for index, name in enumerate(grown.answer_names)}
        rows = [LabelledRow("a model-labelled text", t, answers[labels[t]], True) for t in labels]
        pool = [text for text in self.pool if text not in labels]
        return replace(grown, rows=distinct_rows([*self.rows, *rows]), pool=pool)

    @property
    def is_multilabel(self) -> bool:
        return self.kind == "multilabel"

    @property
    def answer_names(self) -> tuple[str, ...]:
        return self.label_sets if self.is_multilabel else self.options

    @cached_property
    def targets(self) -> Mask:
        """[rows, options]: whether the row has the option as a label."""
        if self.is_multilabel:
            return np.asarray(truth_table(self.label_sets, self.options)[self.answers, :-1])
        return np.eye(len(self.options), dtype=bool)[self.answers]

    @cached_property
    def judged(self) -> Mask:
        """The rows that a fit is measured by: those that people labelled, if they are enough."""
        by_people = np.array([not row.by_model for row in self.rows], bool)
        return by_people if by_people.sum() >= MIN_ROWS else np.ones_like(by_people)

    @cached_property
    def texts(self) -> list[str]:
        return [row.state for row in self.rows]

    @cached_property
    def answers(self) -> Ints:
        return np.array([row.answer for row in self.rows], dtype=np.int64)

    @property
    def name_rows(self) -> list[str]:
        """Options' names and descriptions. "true" or "3" says nothing of a text, and is not."""
        return [*map(spelled_out, self._telling_names), *self.descriptions.values()]

    @property
    def _telling_names(self) -> tuple[str, ...]:
        return () if self.kind in FIXED_OPTIONS else self.options

    @property
    def name_answers(self) -> Ints:
        """The option of each of `name_rows`."""
        names = [*self._telling_names, *self.descriptions]
        return np.array(list(map(self.options.index, names)), dtype=np.int64)

    @property
    def has_two_answers(self) -> bool:
        return len({*self.answers, *self.name_answers}) > 1

    @property
    def teaches_scope(self) -> bool:
        """Whether a model's classifier has the rows and room to learn what is out of scope."""
        return len(self.outside) >= MIN_PER_LABEL and len(self.options) + 2 <= MAX_OPTIONS

    @cached_property
    def examples_and_trial_rows(self) -> tuple[list[int], Ints]:
        """Rows to show as examples, as many of each answer, and unlike rows to try a prompt on."""
        answers, groups = self.answers, self.groups
        shuffled = np.random.default_rng(0).permutation(len(answers)).tolist()
        counts = Counter(answers.tolist())
        each = max(1, min(_MAX_EXAMPLES // len(counts), 4, min(counts.values()) // 3))
        by_answer = ([i for i in shuffled if answers[i] == answer] for answer in counts)
        examples = {index for indices in by_answer for index in indices[:each]}
        shown = {groups[index] for index in examples}
        others = [index for index in shuffled if groups[index] not in shown]
        if len(others) < FOLDS:  # The examples' groups hold nearly every row.
            others = [index for index in shuffled if index not in examples]
        return [index for index in shuffled if index in examples], np.array(others[:_TRIAL_ROWS])

    @property
    def shortfall(self) -> str | None:
        """A score or a yes-or-no may lack an answer. A choice's options all need rows."""
        if self.is_multilabel:
            needs = f"{self.source} has {len(self.rows)} different rows, and {MIN_ROWS} are needed"
            return needs if len(self.rows) < MIN_ROWS else None
        zeros = dict.fromkeys(self.options, 0) if self.kind == "choice" else {}
        return shortfall(zeros | Counter(self.options[i] for i in self.answers), self.source)

    @property
    def groups(self) -> Ints:
        """Rows of one group stay in one fold."""
        return self._grouping[0]

    @property
    def can_calibrate(self) -> bool:
        return self.shortfall is None and self._grouping[1]

    @cached_property
    def _grouping(self) -> tuple[Ints, bool]:
        """A label whose rows are nearly all alike cannot be held out unless they are split."""
        groups = near_duplicate_groups(self.texts, self.answers)
        if self.is_multilabel:  # Most sets of labels have few rows.
            return groups, len(np.unique(groups)) >= MIN_ROWS
        distinct = np.bincount(self.answers[np.unique(groups)], minlength=len(self.options))
        alike = distinct[self.answers] < MIN_PER_LABEL
        enough = not alike.any() and distinct.sum() >= MIN_ROWS
        return np.where(alike, np.arange(len(groups)), groups), bool(enough)

    def among(self, indices: Iterable[int], answers: Sequence[int]) -> Self:
        """Those rows. A choice keeps only those options."""
        kept = answers if self.kind == "choice" else range(len(self.options))
        options, rows = tuple(self.options[i] for i in kept), (self.rows[i] for i in indices)
        renumbered = [replace(row, answer=kept.index(row.answer)) for row in rows]
        described = {name: text for name, text in self.descriptions.items() if name in options}
        return replace(
            self, options=options, rows=renumbered, descriptions=described, outside=(), pool=()
        )

    def version(
        self,
        source: str,
        identity: Identity,
        fitted: Fitted,
        stages: StageRecord | None = None,
        more: Tensors | None = None,
        /,
        **report: Any,
    ) -> TaskVersion:
        """The files of a classifier that was fitted to these rows, on that model or encoder.

        `more` has the tensors of the `stages`.
        """
        method, held_out = fitted.classifier.method, fitted.held_out
        fields, tensors = fitted.classifier.save()
        figures = self.figures(held_out)
        by_model = np.array([row.by_model for row in self.rows], bool)
        unchecked = bool(held_out and by_model[self._judged_of(held_out).indices].any())
        seen = [*fitted.pool, *(row.state for row in self.rows if row.by_model)]
        is_new = bool(stages or seen or self.is_multilabel or fields.get("ngrams"))
        summary = {
            "rows": len(self.rows),
            "chosen": method,
            "compared": {method: figures["held_out"]} if held_out else {},
            "skipped": {},
            "out_of_scope_rows": len(fitted.outside),
            "model_labelled_rows": int(by_model.sum()),
            "held_out_by_model": unchecked,
            **fitted.report,
        }
        task = Task(
            version=4 if is_new else 3,
            model=recorded_source(source),
            kind=self.kind,
            question=self.question,
            options=self.options,
            answerer=Answerer(method=method, **fields),
            stages=stages,
            fitted_with=identity,
            calibrated=held_out is not None and self.can_calibrate and not unchecked,
            descriptions=self.descriptions,
            none_label=self.none_label,
            report=summary | figures | report,
        )
        labelled = [*(row.state for row in self.rows if not row.by_model), *fitted.outside]
        version = TaskVersion.of(task, {**tensors, **(more or {})}, labelled, seen)
        return replace(version, held_out=self._answers_of(held_out)) if held_out else version

    def _answers_of(self, held_out: HeldOut) -> dict[str, HeldOutAnswer]:
        found = {}
        for index, own in zip(held_out.indices, held_out.probabilities, strict=True):
            row, truth = self.rows[index], self.targets[index]
            if not row.by_model and np.ptp(own):  # A text that it cannot see is held out at chance.
                likely = np.where(truth, own, 1 - own).min() if self.is_multilabel else own @ truth
                predicted = answer_of(self.kind, self.options, own.tolist()).label
                found[row.state] = HeldOutAnswer(
                    self.answer_names[row.answer], predicted, float(likely)
                )
        return found

    def figures(self, held_out: HeldOut | None) -> dict[str, Any]:
        figures: dict[str, Any] = {"held_out": None}
        if held_out:
            own = self._judged_of(held_out)
            figures = held_out_figures(own, self.targets, self.options, self.is_multilabel)
        if self.rows:
            counts = np.bincount(self.answers[self.judged])
            constant = shown_label(self.answer_names[counts.argmax()], self.is_multilabel)
            figures["constant_answer"] = constant
            figures["constant_accuracy"] = float(counts.max() / counts.sum())
        return figures

    def _judged_of(self, held_out: HeldOut) -> HeldOut:
        own = self.judged[held_out.indices]
        return (
            HeldOut(held_out.indices[own], held_out.probabilities[own]) if own.any() else held_out
        )
