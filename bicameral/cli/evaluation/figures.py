"""The figures of one run over labelled rows, some of which may fit no option."""

from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from bicameral.cli.evaluation.run import Run
from bicameral.cli.evaluation.thresholds import Thoughts, threshold_curve
from bicameral.data.questions import RowQuery
from bicameral.schemas.promise import Budget
from bicameral.schemas.stages import STAGES
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.evidence import doubtful_rows
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.fitting import metrics
from bicameral.tasks.fitting.metrics import TOLERATED_ERROR, Ints

_MISTAKES = 10
_BUDGET = Budget(max_error=TOLERATED_ERROR)
_OUT_OF_SCOPE = "(out of scope)"


class Evaluation:
    def __init__(self, run: Run, query: RowQuery, answers: Ints, mix: float) -> None:
        """The answer of a row that is out of scope is the number of options."""
        self._run, self._query, self._answers = run, query, answers
        self._labels = [*query.options, _OUT_OF_SCOPE]
        self._inside = inside = answers < len(query.options)
        self._chosen = run.system1.argmax(1)
        self._wrong = self._chosen != answers
        texts = [query.columns.state_of(row) for row in run.rows]
        if column := query.columns.question:
            texts = [
                f"{row.text(column)} {text}" for row, text in zip(run.rows, texts, strict=True)
            ]
        self._sample = Sample.of(
            query.options,
            probabilities=run.system1,
            out_of_scope=run.out_of_scope,
            labels=[self._labels[answer] for answer in answers],
            doubtful=doubtful_rows(texts, run.fitted),
        )
        self._scores = self._sample.scores(_BUDGET)
        counted = ~self._sample.doubtful | self._wrong
        _, accepted, errors = metrics.error_curve(self._scores[counted], self._wrong[counted])
        self.coverage_curve = accepted / max(1, counted.sum()), errors / accepted
        self.bins = metrics.reliability(run.system1[inside], answers[inside])
        self.thinking = []
        if run.thoughts:
            thoughts = Thoughts(run.thoughts.system2[inside], run.thoughts.tokens[inside])
            self.thinking = threshold_curve(run.system1[inside], thoughts, answers[inside], mix)

    @property
    def figures(self) -> dict[str, Any]:
        run, answers, inside = self._run, self._answers, self._inside
        coverage, error = self.coverage_curve
        tells_scope = run.task is not None and not inside.all()
        other = run.when_reversed
        flips, shift = (None, None) if other is None else metrics.order_bias(run.system1, other)
        return {
            **asdict(metrics.score(run.system1[inside], answers[inside])),
            "decidable": float(coverage[error <= TOLERATED_ERROR].max(initial=0)),
            "certifiable": certify(self._sample, self._query.options, _BUDGET).coverage,
            "fitted_rows": sum(run.fitted),
            "repeated_rows": int(self._sample.doubtful.sum()) - sum(run.fitted),
            "out_of_scope_rows": int((~inside).sum()),
            "out_of_scope_auroc": roc_auc_score(~inside, run.out_of_scope) if tells_scope else None,
            "reversed_choices_changed": flips,
            "reversed_mean_shift": shift,
            "median_label_mass": float(np.median(run.label_mass)) if run.label_mass else None,
            "median_seconds": float(np.median(run.seconds)),
            "p95_seconds": float(np.quantile(run.seconds, 0.95)),
            "thresholds": list(map(asdict, self.thinking)),
            "stages": self._stages(),
            "labels": metrics.label_scores(self._chosen, answers, self._labels)[:-1],
            "confusions": metrics.confusions(self._chosen, answers, self._labels),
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
        return [
            {
                "row": self._run.rows[index].number,
                "state": self._query.columns.state_of(self._run.rows[index]),
                "label": self._labels[self._answers[index]],
                "choice": self._labels[self._chosen[index]],
                "probability": float(self._run.system1[index].max()),
            }
            for index in surest[self._wrong[surest]][:_MISTAKES]
        ]
