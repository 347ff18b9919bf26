"""One attempt to certify a budget on a sample: the thresholds, the figures and the message."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bicameral.schemas.label_sets import split_labels
from bicameral.schemas.promise import OTHER_LABELS, Budget, Certificate, LabelFigures
from bicameral.schemas.stages import STAGES, StageFigures, StageName
from bicameral.tasks.certify import bound
from bicameral.tasks.certify.promises import label_checks, whole_set_checks
from bicameral.tasks.certify.sample import Sample, labels_in
from bicameral.tasks.certify.search import Search, percent


def certify(
    sample: Sample, options: Sequence[str], budget: Budget, earlier_attempts: int = 0
) -> Certificate:
    """`earlier_attempts` are those on the same version that spent some of its risk."""
    counted = sample[~sample.doubtful | sample.wrong]
    dominant = sample.dominant_answer or counted.dominant_answer
    apart = dominant if OTHER_LABELS in budget.error_limits else None
    search = Search(counted, options, budget, apart, bound.attempt_risk(earlier_attempts))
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
        multilabel=sample.is_multilabel,
        excluded=search.excluded,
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
        "thresholds_without": {
            stage: _thresholds_without(stage, search) for stage in counted.stages[1:]
        },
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


def _thresholds_without(stage: StageName, search: Search) -> dict[str, float]:
    """The thresholds at which the earlier stages keep the promise alone.

    The whole can be within its budget only because a later stage makes up for their errors.
    """
    sample = search.sample.without(stage)
    alone = Search(sample, search.options, search.budget, search.apart, search.risk)
    alone.run()
    return {
        answer: max(threshold, alone.thresholds[answer])
        for answer, threshold in search.thresholds.items()
        if answer in alone.thresholds
    }


def _constant_set(sample: Sample, budget: Budget) -> str | None:
    """As `_constant_answer`, under `multilabel`."""
    labels = sample.labels[~sample.unlabelled]
    for answer, _ in Counter(labels).most_common(1):
        answers = np.full(len(labels), answer, object)
        whole = whole_set_checks(budget, answers, labels, None).values()
        checks = [
            one for one in (*label_checks(budget, answers, labels), *whole) if one.members.any()
        ]
        meets = checks and all(one.wrong.mean() <= one.limit + 1e-12 for one in checks)
        if meets and budget.recall_limits.keys() <= set(split_labels(answer)):
            return (
                f"always answering {answer} would meet that max_error on these rows, so it "
                "promises nothing. Ask for the min_recall of a label, or for a lower max_error"
            )
    return None


def _constant_answer(sample: Sample, options: Sequence[str], budget: Budget) -> str | None:
    """Why the budget promises nothing, if giving one answer to every text would meet it."""
    if sample.is_multilabel:
        return _constant_set(sample, budget)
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
                f"max_error of {percent(limit)} promises nothing. Ask for min_recall: {rare}, "
                "or for a lower max_error"
            )
    return None


def _label_figures(
    sample: Sample, accepted: bound.Mask, options: Sequence[str]
) -> list[LabelFigures]:
    rows, missed, given, kept, wrong = (Counter[str]() for _ in range(5))
    for answer, label, is_accepted in zip(sample.answers, sample.labels, accepted, strict=True):
        said, truth = (set(labels_in(one, sample.is_multilabel)) for one in (answer, label))
        rows.update(truth)
        given.update(said)
        if is_accepted:
            kept.update(said)
            missed.update(truth - said)
            wrong.update(said - truth)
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


def _message(search: Search, coverage: float) -> str:
    if not search.thresholds:
        return f"Nothing is accepted: {'; '.join(search.problems)}."
    message = (
        f"On traffic like these {len(search.sample)} rows, about {coverage:.0%} is accepted. "
        f"With {bound.CONFIDENCE:.0%} confidence, {', and '.join(search.promises)}."
    )
    if search.problems:
        message += f" Some answers are never accepted: {'; '.join(search.problems)}."
    return message
