"""A question and its labelled rows, as a fit sees them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bicameral.config.types import MAX_OPTIONS, Kind
from bicameral.data.labelled_rows import (
    MIN_PER_LABEL,
    MIN_ROWS,
    LabelledRow,
    distinct_rows,
    shortfall,
)
from bicameral.decision.options import spelled_out
from bicameral.errors import BadRequest
from bicameral.model.identity import Identity
from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.classifiers.protocol import Fitted, Tensors
from bicameral.tasks.fitting.duplicates import near_duplicate_groups
from bicameral.tasks.fitting.folds import FOLDS
from bicameral.tasks.fitting.metrics import (
    Floats,
    Ints,
    confusions,
    error_by_coverage,
    label_scores,
    score,
)
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.stages.record import StageRecord
from bicameral.tasks.task import Answerer, Task, recorded_source
from bicameral.tasks.version import TaskVersion

_TRIAL_ROWS = 100
_MAX_EXAMPLES = 20


class Example(NamedTuple):
    """A text with its label as it was written."""

    origin: str
    state: str
    label: str
    by_model: bool = False


@dataclass(frozen=True)
class HeldOut:
    """Probabilities for some of the rows, each from a fit that did not see it."""

    indices: Ints
    probabilities: Floats

    def of_rows(self, indices: Ints) -> Floats:
        """The probabilities of those rows, which must be among its own."""
        places = {row: place for place, row in enumerate(self.indices.tolist())}
        return np.asarray(self.probabilities[[places[row] for row in indices.tolist()]])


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
        rows, outside = [], []
        for one in examples:
            if (label := spelled[one.label]) in options:
                rows.append(LabelledRow(one.origin, one.state, options.index(label), one.by_model))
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
        )

    @cached_property
    def texts(self) -> list[str]:
        return [row.state for row in self.rows]

    @cached_property
    def answers(self) -> Ints:
        return np.array([row.answer for row in self.rows], dtype=np.int64)

    @property
    def name_rows(self) -> list[str]:
        """Options' names and descriptions. "true" or "3" says nothing of a text, and is not."""
        names = self.options if self.kind == "choice" else ()
        return [*map(spelled_out, names), *self.descriptions.values()]

    @property
    def name_answers(self) -> Ints:
        """The option of each of `name_rows`."""
        names = [*(self.options if self.kind == "choice" else ()), *self.descriptions]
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
        return replace(self, options=options, rows=renumbered, descriptions=described, outside=())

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
        figures = self._figures(held_out)
        summary = {
            "rows": len(self.rows),
            "chosen": method,
            "compared": {method: figures["held_out"]} if held_out else {},
            "skipped": {},
            "out_of_scope_rows": len(fitted.outside),
            "model_labelled_rows": sum(row.by_model for row in self.rows),
        }
        task = Task(
            version=4 if stages else 3,
            model=recorded_source(source),
            kind=self.kind,
            question=self.question,
            options=self.options,
            answerer=Answerer(method=method, **fields),
            stages=stages,
            fitted_with=identity,
            calibrated=held_out is not None and self.can_calibrate,
            descriptions=self.descriptions,
            none_label=self.none_label,
            report=summary | figures | report,
        )
        return TaskVersion.of(task, {**tensors, **(more or {})}, [*self.texts, *fitted.outside])

    def _figures(self, held_out: HeldOut | None) -> dict[str, Any]:
        figures: dict[str, Any] = {"held_out": None}
        if held_out:
            chosen, answers = held_out.probabilities.argmax(1), self.answers[held_out.indices]
            figures["held_out"] = asdict(score(held_out.probabilities, answers))
            figures["labels"] = label_scores(chosen, answers, self.options)
            figures["confusions"] = confusions(chosen, answers, self.options)
            figures["error_by_coverage"] = error_by_coverage(held_out.probabilities, answers)
            figures["never_given"] = [o for i, o in enumerate(self.options) if i not in chosen]
        if self.rows:
            counts = np.bincount(self.answers)
            figures["constant_answer"] = self.options[counts.argmax()]
            figures["constant_accuracy"] = float(counts.max() / counts.sum())
        return figures
