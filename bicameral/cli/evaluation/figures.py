"""The figures of one run over labelled rows, some of which may fit no option."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from bicameral.cli.evaluation.run import Run
from bicameral.cli.evaluation.thresholds import Thoughts, ThresholdPoint, threshold_curve
from bicameral.data.questions import RowQuery
from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.promise import Budget
from bicameral.schemas.stages import STAGES
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.evidence import doubtful_rows
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.fitting import metrics, set_metrics
from bicameral.tasks.fitting.metrics import TOLERATED_ERROR, Ints

_MISTAKES = 10
_BUDGET = Budget(max_error=TOLERATED_ERROR)
_OUT_OF_SCOPE = "(out of scope)"


class Evaluation(ABC):
    """What is measured in the same way for every kind."""

    bins: list[metrics.Bin]

    def __init__(self, run: Run, query: RowQuery, labels: Sequence[str]) -> None:
        self._run, self._query = run, query
        texts = [query.columns.state_of(row) for row in run.rows]
        if column := query.columns.question:
            texts = [
                f"{row.text(column)} {text}" for row, text in zip(run.rows, texts, strict=True)
            ]
        self._sample = Sample.of(
            query.options,
            probabilities=run.system1,
            out_of_scope=run.out_of_scope,
            labels=labels,
            doubtful=doubtful_rows(texts, run.fitted),
            is_multilabel=query.kind == "multilabel",
        )
        self._scores, self._wrong = self._sample.scores(_BUDGET), self._sample.wrong
        counted = ~self._sample.doubtful | self._wrong
        _, accepted, errors = metrics.error_curve(self._scores[counted], self._wrong[counted])
        self.coverage_curve = accepted / max(1, counted.sum()), errors / accepted
        self.thinking: list[ThresholdPoint] = []

    @abstractmethod
    def _own_figures(self) -> dict[str, Any]: ...

    @property
    def figures(self) -> dict[str, Any]:
        run, other = self._run, self._run.when_reversed
        coverage, error = self.coverage_curve
        flips, shift = (None, None) if other is None else metrics.order_bias(run.system1, other)
        return {
            **self._own_figures(),
            "decidable": float(coverage[error <= TOLERATED_ERROR].max(initial=0)),
            "certifiable": certify(self._sample, self._query.options, _BUDGET).coverage,
            "fitted_rows": sum(run.fitted),
            "repeated_rows": int(self._sample.doubtful.sum()) - sum(run.fitted),
            "reversed_choices_changed": flips,
            "reversed_mean_shift": shift,
            "median_label_mass": float(np.median(run.label_mass)) if run.label_mass else None,
            "median_seconds": float(np.median(run.seconds)),
            "p95_seconds": float(np.quantile(run.seconds, 0.95)),
            "thresholds": list(map(asdict, self.thinking)),
            "stages": self._stages(),
            "mistakes": self._mistakes(),
        }

    def _stages(self) -> list[dict[str, Any]]:
        """The rows that each stage was the last to answer."""
        stages = self._run.stages
        answered = {stage: np.array(stages) == stage for stage in STAGES if stage in stages}
        return [
            {
                "stage": stage,
                "rows": int(own.sum()),
                "accuracy": float(1 - self._wrong[own].mean()),
                "median_seconds": float(np.median(self._run.seconds[own])),
            }
            for stage, own in answered.items()
        ]

    def _mistakes(self) -> list[dict[str, Any]]:
        """Those that would be accepted first."""
        surest = np.argsort(-self._scores, kind="stable")
        sample, sureness = self._sample, self._sample.sureness(_BUDGET)
        return [
            {
                "row": self._run.rows[index].number,
                "state": self._query.columns.state_of(self._run.rows[index]),
                "label": shown_label(sample.labels[index], sample.is_multilabel),
                "choice": shown_label(sample.answers[index], sample.is_multilabel),
                "probability": sureness[index],
            }
            for index in surest[self._wrong[surest]][:_MISTAKES]
        ]


class ChoiceEvaluation(Evaluation):
    def __init__(self, run: Run, query: RowQuery, answers: Ints, mix: float) -> None:
        """The answer of a row that is out of scope is the number of options."""
        self._answers, self._labels = answers, [*query.options, _OUT_OF_SCOPE]
        super().__init__(run, query, [self._labels[answer] for answer in answers])
        self._inside = inside = answers < len(query.options)
        self.bins = metrics.reliability(*metrics.outcomes(run.system1[inside], answers[inside]))
        if run.thoughts:
            thoughts = Thoughts(run.thoughts.system2[inside], run.thoughts.tokens[inside])
            self.thinking = threshold_curve(run.system1[inside], thoughts, answers[inside], mix)

    def _own_figures(self) -> dict[str, Any]:
        run, answers, inside = self._run, self._answers, self._inside
        chosen, tells_scope = run.system1.argmax(1), run.task is not None and not inside.all()
        return {
            **asdict(metrics.score(run.system1[inside], answers[inside])),
            "out_of_scope_rows": int((~inside).sum()),
            "out_of_scope_auroc": roc_auc_score(~inside, run.out_of_scope) if tells_scope else None,
            "labels": metrics.label_scores(chosen, answers, self._labels)[:-1],
            "confusions": metrics.confusions(chosen, answers, self._labels),
        }


class SetEvaluation(Evaluation):
    def __init__(self, run: Run, query: RowQuery, answers: NDArray[Any], mix: float) -> None:
        """A label that the task lacks has a probability of zero."""
        super().__init__(run, query, answers.tolist())
        self._found = np.pad(run.system1, ((0, 0), (0, 1)))
        self._truth = set_metrics.truth_table(answers.tolist(), query.options)
        self.bins = metrics.reliability(*set_metrics.set_outcomes(self._found, self._truth))

    def _own_figures(self) -> dict[str, Any]:
        known = self._run.system1, self._truth[:, :-1], self._query.options
        return {
            **set_metrics.set_figures(self._found, self._truth),
            "out_of_scope_rows": 0,
            "out_of_scope_auroc": None,
            "labels": set_metrics.set_label_scores(*known),
            "confusions": [],
        }
