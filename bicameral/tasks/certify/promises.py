"""Which answers each of a budget's limits on error is about, and which of those are wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bicameral.schemas.promise import OTHER_LABELS, Budget, Certificate
from bicameral.tasks.certify.bound import Check
from bicameral.tasks.certify.sample import Labels, among, having


@dataclass(frozen=True)
class Group:
    """Answers whose errors are counted together."""

    name: str
    answers: list[str]
    max_error: float

    def check(self, answers: Labels, labels: Labels) -> Check:
        wrong = np.asarray(answers != labels, bool)
        return Check(self.max_error, among(answers, self.answers), wrong, self.name)


def error_groups(budget: Budget, options: Sequence[str], apart: str | None) -> list[Group]:
    """No answer is in two groups."""
    limits = dict(budget.error_limits)
    shared = limits.pop(OTHER_LABELS, None)
    if shared and apart:
        limits.setdefault(apart, shared)
    groups = [Group(f"{label!r} answers", [label], limit) for label, limit in limits.items()]
    others = [option for option in options if option not in limits]
    if shared and others:
        name = f"{others[0]!r} answers" if len(others) == 1 else "other answers"
        groups.append(Group(name if groups else "answers", others, shared))
    return groups


def label_checks(budget: Budget, answers: Labels, labels: Labels) -> list[Check]:
    """Under `multilabel`: the precision of each label that has a limit."""
    return [
        Check(
            limit, having(answers, one, True), ~having(labels, one, True), f"{one!r} answers", one
        )
        for one, limit in budget.error_limits.items()
        if one != OTHER_LABELS
    ]


def whole_set_checks(
    budget: Budget, answers: Labels, labels: Labels, apart: str | None
) -> dict[str, Check]:
    """Under `multilabel`: for the set that is `apart`, and under `OTHER_LABELS` for the rest."""
    if (limit := budget.error_limits.get(OTHER_LABELS)) is None:
        return {}
    wrong, own = np.asarray(answers != labels, bool), among(answers, [apart])
    checks = {OTHER_LABELS: Check(limit, ~own, wrong, "other answers" if apart else "answers")}
    return checks | ({apart: Check(limit, own, wrong, f"{apart} answers")} if apart else {})


def error_checks(
    certificate: Certificate, answers: Labels, labels: Labels, apart: str | None
) -> list[Check]:
    if certificate.multilabel:
        whole = whole_set_checks(certificate, answers, labels, apart)
        return [*label_checks(certificate, answers, labels), *whole.values()]
    groups = error_groups(certificate, list(certificate.thresholds), apart)
    return [group.check(answers, labels) for group in groups]
