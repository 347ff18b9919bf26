"""A question and its labelled rows, as a fit sees them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from bicameral.config.types import Kind
from bicameral.data.labelled_rows import MIN_PER_LABEL, MIN_ROWS, LabelledRow, shortfall
from bicameral.model.identity import Identity
from bicameral.tasks.fitting.duplicates import near_duplicate_groups
from bicameral.tasks.fitting.metrics import (
    Floats,
    Ints,
    confusions,
    error_by_coverage,
    label_scores,
    score,
)
from bicameral.tasks.task import TASK_VERSION, Answerer, Task


@dataclass(frozen=True)
class HeldOut:
    """Probabilities for some of the rows, each from a fit that did not see it."""

    indices: Ints
    probabilities: Floats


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

    @cached_property
    def texts(self) -> list[str]:
        return [row.state for row in self.rows]

    @cached_property
    def answers(self) -> Ints:
        return np.array([row.answer for row in self.rows], dtype=np.int64)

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

    def task(
        self,
        source: str,
        identity: Identity,
        answerer: Answerer,
        held_out: HeldOut | None,
        **report: Any,
    ) -> Task:
        figures, detail = None, dict[str, Any]()
        if held_out:
            chosen, answers = held_out.probabilities.argmax(1), self.answers[held_out.indices]
            figures = asdict(score(held_out.probabilities, answers))
            detail["labels"] = label_scores(chosen, answers, self.options)
            detail["confusions"] = confusions(chosen, answers, self.options)
            detail["error_by_coverage"] = error_by_coverage(held_out.probabilities, answers)
            detail["never_given"] = [one for i, one in enumerate(self.options) if i not in chosen]
        if len(self.rows):
            counts = np.bincount(self.answers)
            detail["constant_answer"] = self.options[counts.argmax()]
            detail["constant_accuracy"] = float(counts.max() / counts.sum())
        common = {"rows": len(self.rows), "chosen": answerer.method, "held_out": figures}
        used = answerer.method == "encoder" or getattr(answerer, "scores_scope", False)
        detail["out_of_scope_rows"] = len(self.outside) if used else 0
        detail["model_labelled_rows"] = sum(row.by_model for row in self.rows)
        compared = {answerer.method: figures} if figures else {}
        return Task(
            version=TASK_VERSION,
            model=str(Path(source).resolve()) if Path(source).is_dir() else source,
            kind=self.kind,
            question=self.question,
            options=self.options,
            answerer=answerer,
            fitted_with=identity,
            calibrated=held_out is not None and self.can_calibrate,
            descriptions=self.descriptions,
            none_label=self.none_label,
            report={**common, "compared": compared, "skipped": {}, **detail, **report},
        )
