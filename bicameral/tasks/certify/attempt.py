"""One attempt to certify a budget on a sample: the thresholds, the figures and the message."""

import json
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bicameral.schemas.promise import OTHER_LABELS, Budget, Certificate, LabelFigures
from bicameral.schemas.stages import STAGES, StageFigures, StageName
from bicameral.tasks.certify import bound
from bicameral.tasks.certify.sample import Group, Sample, among, error_groups


def certify(
    sample: Sample, options: Sequence[str], budget: Budget, earlier_attempts: int = 0
) -> Certificate:
    """`earlier_attempts` are those on the same version that spent some of its risk."""
    counted = sample[~sample.doubtful | sample.wrong]
    dominant = sample.dominant_answer or counted.dominant_answer
    apart = dominant if OTHER_LABELS in budget.error_limits else None
    search = _Search(counted, options, budget, apart, bound.attempt_risk(earlier_attempts))
    if constant := _constant_answer(sample, options, budget):
        search.problems.append(constant)
    else:
        search.run()
    certificate = Certificate(
        max_error=budget.max_error,
        min_recall=budget.min_recall,
        status="passed" if search.thresholds else "failed",
        message="",
        confidence=bound.CONFIDENCE,
        risk=search.risk if search.tested else 0.0,
        rows=len(counted),
        left_out=len(sample) - len(counted),
        threshold=min(search.thresholds.values(), default=None),
        thresholds=search.thresholds,
        apart=apart,
        coverage=0,
        errors=0,
    )
    accepted = counted.accepted(certificate)
    coverage = float(accepted.mean()) if len(counted) else 0.0
    if search.thresholds and not coverage:
        search.problems.append("no row reached its threshold")
        return refused(certificate, search.problems)
    figures = {
        "coverage": coverage,
        "errors": int((accepted & counted.wrong).sum()),
        "labels": _label_figures(counted, accepted, options),
        "stages": _stage_figures(counted, accepted),
        "thresholds_without": {stage: search.without(stage) for stage in counted.stages[1:]},
        "message": _message(search, coverage),
    }
    return certificate.model_copy(update=figures)


def refused(certificate: Certificate, problems: Sequence[str]) -> Certificate:
    """The same attempt, as one that accepts nothing."""
    nothing: dict[str, object] = {
        "threshold": None,
        "thresholds": {},
        "coverage": 0.0,
        "errors": 0,
        "labels": [],
        "thresholds_without": {},
        "stages": [],
    }
    message = f"Nothing is accepted: {'; '.join(problems)}."
    return certificate.model_copy(update={"status": "failed", "message": message, **nothing})


class _Search:
    """Finds each answer's threshold. The budget's promises share the risk equally."""

    def __init__(
        self, sample: Sample, options: Sequence[str], budget: Budget, apart: str | None, risk: float
    ) -> None:
        self.sample, self.budget, self.risk = sample, budget, risk
        self.thresholds: dict[str, float] = {}
        self.promises: list[str] = []
        self.problems: list[str] = []
        self.tested = False
        """False if the rows were too few for any test, whatever their answers."""
        self._options, self._scores = options, sample.scores(budget)
        self._apart = apart
        self._groups = error_groups(budget, options, apart)
        # A group that has too few rows to pass even with all of the risk takes none of it.
        able = sum(
            self._members(group).sum() >= bound.rows_needed(group.max_error, risk)
            for group in self._groups
        )
        self._share = risk / max(1, able + len(budget.recall_limits))

    def run(self) -> None:
        # Accepting less never lowers a recall, so those thresholds are floors for the others.
        recalls = {label: self._recall(label) for label in self.budget.recall_limits}
        floors = {
            option: max(others)
            for option in self._options
            if (others := [floor for label, floor in recalls.items() if label != option])
        }
        thresholds = dict(floors)
        for group in self._groups:
            floor = max(floors.get(answer, -math.inf) for answer in group.answers)
            thresholds |= dict.fromkeys(group.answers, self._error(group, floor))
        self.thresholds = {
            option: thresholds[option]
            for option in self._options
            if thresholds.get(option, math.inf) < math.inf
        }

    def without(self, stage: StageName) -> dict[str, float]:
        """The thresholds at which the earlier stages keep the promise alone.

        The whole can be within its budget only because a later stage makes up for their errors.
        """
        alone = _Search(
            self.sample.without(stage), self._options, self.budget, self._apart, self.risk
        )
        alone.run()
        return {
            answer: max(threshold, alone.thresholds[answer])
            for answer, threshold in self.thresholds.items()
            if answer in alone.thresholds
        }

    def _recall(self, label: str) -> float:
        sample, recall = self.sample, self.budget.recall_limits[label]
        has_label = among(sample.labels, [label])
        rows = int((has_label & ~sample.doubtful).sum())
        missable = (has_label | sample.unlabelled) & ~among(sample.answers, [label])
        missable &= np.isfinite(self._scores)
        doubtful = (sample.doubtful | sample.unlabelled)[missable]
        floor = bound.recall_threshold(self._scores[missable], doubtful, rows, recall, self._share)
        if floor == math.inf:
            needed = bound.rows_needed(1 - recall, self._share)
            wanted = f"a recall of {_percent(recall)} takes at least {needed} rows"
            self.problems.append(f"{wanted} with the label {label!r}, and there were {rows}")
        else:
            self.tested = True
            self.promises.append(
                f"at least {_percent(recall)} of the texts that are truly {label!r} "
                "get that answer or are not accepted"
            )
        return floor

    def _members(self, group: Group) -> bound.Mask:
        return np.asarray(among(self.sample.answers, group.answers) & np.isfinite(self._scores))

    def _error(self, group: Group, floor: float) -> float:
        own = self._members(group)
        limit, name = group.max_error, group.name
        passed, failed = bound.error_tests(
            self._scores[own], self.sample.wrong[own], limit, self._share
        )
        self.tested |= bool(passed or failed)
        if allowed := [test for test in passed if test.threshold >= floor]:
            self.promises.append(f"at most {_percent(limit)} of the accepted {name} are wrong")
            return allowed[-1].threshold
        if passed:
            self.problems.append(f"too few {name} are sure enough to keep the recall")
        elif failed:
            best = min(failed, key=lambda test: test.errors / test.rows)
            verb = "was" if best.errors == 1 else "were"
            found = f"of the surest {best.rows} {name}, {best.errors} {verb} wrong"
            lack = "too little evidence" if best.errors < limit * best.rows else "too many"
            self.problems.append(f"{found}, which is {lack} to promise {_percent(limit)}")
        else:
            needed = f"it takes at least {bound.rows_needed(limit, self._share)} rows"
            whose = "" if name == "answers" else f" with {name}"
            self.problems.append(f"{needed}{whose} and no error, and there were {own.sum()}")
        return math.inf


def _constant_answer(sample: Sample, options: Sequence[str], budget: Budget) -> str | None:
    """Why the budget promises nothing, if giving one answer to every text would meet it."""
    counts, limits = Counter(sample.labels[~sample.unlabelled]), budget.error_limits
    for answer in options:
        limit = limits.get(answer, limits.get(OTHER_LABELS))
        if limit is None or not counts[answer] or budget.recall_limits.keys() - {answer}:
            continue
        if (error := 1 - counts[answer] / counts.total()) <= limit + 1e-12:
            others = [option for option in options if option != answer]
            rare = json.dumps({max(others, key=counts.__getitem__): 0.8}, ensure_ascii=False)
            return (
                f"always answering {answer!r} is wrong on only {error:.1%} of these rows, so a "
                f"max_error of {_percent(limit)} promises nothing. Ask for min_recall: {rare}, "
                "or for a lower max_error"
            )
    return None


def _label_figures(
    sample: Sample, accepted: bound.Mask, options: Sequence[str]
) -> list[LabelFigures]:
    errors = accepted & sample.wrong
    rows, missed = Counter(sample.labels), Counter(sample.labels[errors])
    given, kept = Counter(sample.answers), Counter(sample.answers[accepted])
    wrong = Counter(sample.answers[errors])
    return [
        LabelFigures(
            label=label,
            rows=rows[label],
            missed=missed[label],
            given=given[label],
            accepted=kept[label],
            coverage=kept[label] / given[label] if given[label] else None,
            errors=wrong[label],
        )
        for label in options
    ]


def _stage_figures(sample: Sample, accepted: bound.Mask) -> list[StageFigures]:
    figures, went_on = [], np.zeros(len(sample), bool)
    for stage in reversed(sample.stages):
        reached = sample.reached(stage)
        answered, went_on = reached & ~went_on, reached
        figures.append(
            StageFigures(
                stage=stage,
                share=float(reached.mean()),
                answered=int(answered.sum()),
                accepted=int((answered & accepted).sum()),
                errors=int((answered & accepted & sample.wrong).sum()),
                tokens=float(sample.tokens[reached, STAGES.index(stage)].sum() / len(sample)),
            )
        )
    return figures[::-1]


def _message(search: _Search, coverage: float) -> str:
    if not search.thresholds:
        return f"Nothing is accepted: {'; '.join(search.problems)}."
    message = (
        f"On traffic like these {len(search.sample)} rows, about {coverage:.0%} is accepted. "
        f"With {bound.CONFIDENCE:.0%} confidence, {', and '.join(search.promises)}."
    )
    if search.problems:
        message += f" Some answers are never accepted: {'; '.join(search.problems)}."
    return message


def _percent(share: float) -> str:
    return f"{share * 100:.6g}%"
