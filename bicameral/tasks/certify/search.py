"""Finds the thresholds at which a sample keeps a budget's promises."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bicameral.schemas.label_sets import split_labels
from bicameral.schemas.promise import OTHER_LABELS, Budget
from bicameral.tasks.certify import bound
from bicameral.tasks.certify.bound import Check, Mask
from bicameral.tasks.certify.promises import error_groups, label_checks, whole_set_checks
from bicameral.tasks.certify.sample import Sample, having


def percent(share: float) -> str:
    return f"{share * 100:.6g}%"


class Search:
    """The budget's promises share the risk equally."""

    def __init__(
        self, sample: Sample, options: Sequence[str], budget: Budget, apart: str | None, risk: float
    ) -> None:
        self.sample, self.budget, self.risk = sample, budget, risk
        self.thresholds: dict[str, float] = {}
        self.excluded: list[str] = []
        self.promises: list[str] = []
        self.problems: list[str] = []
        self.tested = False
        """False if the rows were too few for any test, whatever their answers."""
        self.options, self.apart, self._scores = options, apart, sample.scores(budget)
        self._share = risk

    def run(self) -> None:
        found = self._by_set() if self.sample.is_multilabel else self._by_answer()
        self.thresholds = {key: value for key, value in found.items() if value < math.inf}

    def _by_answer(self) -> dict[str, float]:
        """No answer is in two groups, so each group has a threshold of its own."""
        groups = error_groups(self.budget, self.options, self.apart)
        checks = [group.check(self.sample.answers, self.sample.labels) for group in groups]
        floors = self._floors([[check] for check in checks])
        thresholds = {
            option: max(others)
            for option in self.options
            if (others := [floor for label, floor in floors.items() if label != option])
        }
        for group, check in zip(groups, checks, strict=True):
            floor = max(thresholds.get(answer, -math.inf) for answer in group.answers)
            thresholds |= dict.fromkeys(group.answers, self._error(check.members, [check], floor))
        return {option: thresholds[option] for option in self.options if option in thresholds}

    def _by_set(self) -> dict[str, float]:
        """A set falls under several promises, so one threshold must keep them all."""
        sample, budget, apart = self.sample, self.budget, self.apart
        by_label = label_checks(budget, sample.answers, sample.labels)
        whole = whole_set_checks(budget, sample.answers, sample.labels, apart)
        floors = self._floors([[check] for check in whole.values()] or [by_label])
        thresholds = {}
        if apart:
            given = split_labels(apart)
            floor = max((f for label, f in floors.items() if label not in given), default=-math.inf)
            checks = [*(check for check in by_label if check.label in given), whole[apart]]
            thresholds[apart] = self._error(whole[apart].members, checks, floor)

        rows = np.array(
            [one != apart and budget.covers(split_labels(one)) for one in sample.answers]
        )
        rows, checks = self._without_rare_labels(rows.astype(bool), by_label)
        checks += [whole[OTHER_LABELS]] if whole else []
        floor = max(floors.values(), default=-math.inf)
        threshold = self._error(rows, checks, floor) if checks else math.inf
        if threshold == math.inf and floors and not whole:
            # The answers that only a recall is about need no more than its floor.
            self.excluded, threshold = list(budget.error_limits), floor
        return thresholds | {OTHER_LABELS: threshold}

    def _without_rare_labels(self, rows: Mask, checks: list[Check]) -> tuple[Mask, list[Check]]:
        """A label that is given too seldom to be tested would fail all the other answers."""
        while rare := [c for c in checks if c.label and not self._can_pass(c, rows, self._share)]:
            for check in rare:
                self._note_too_few(check, rows)
                self.excluded.append(check.label or "")
            rows = rows & ~np.any([check.members for check in rare], 0)
            checks = [check for check in checks if check.label not in self.excluded]
        return rows, list(checks)

    def _floors(self, tests: Sequence[Sequence[Check]]) -> dict[str, float]:
        """Shares out the risk. Accepting less never lowers a recall, so its threshold is a floor.

        A test that has too few rows to pass even with all of the risk takes none of it.
        """
        able = sum(any(self._can_pass(c, c.members, self.risk) for c in test) for test in tests)
        self._share = self.risk / max(1, able + len(self.budget.recall_limits))
        return {label: self._recall(label) for label in self.budget.recall_limits}

    def _recall(self, label: str) -> float:
        sample, recall = self.sample, self.budget.recall_limits[label]
        has_label = having(sample.labels, label, sample.is_multilabel)
        rows = int((has_label & ~sample.doubtful).sum())
        missable = ~having(sample.answers, label, sample.is_multilabel)
        missable &= (has_label | sample.unlabelled) & np.isfinite(self._scores)
        doubtful = (sample.doubtful | sample.unlabelled)[missable]
        floor = bound.recall_threshold(self._scores[missable], doubtful, rows, recall, self._share)
        if floor == math.inf:
            needed = bound.rows_needed(1 - recall, self._share)
            wanted = f"a recall of {percent(recall)} takes at least {needed} rows"
            self.problems.append(f"{wanted} with the label {label!r}, and there were {rows}")
        else:
            self.tested = True
            self.promises.append(
                f"at least {percent(recall)} of the texts that are truly {label!r} "
                "get that answer or are not accepted"
            )
        return floor

    def _error(self, rows: Mask, checks: Sequence[Check], floor: float) -> float:
        """The lowest threshold for those rows, at or above `floor`, that passes every check."""
        # A doubtful row is here for its wrong answer, which may be right about one label.
        own, doubtful = rows & np.isfinite(self._scores), self.sample.doubtful
        narrowed = [
            replace(one, members=(one.members & (one.wrong | ~doubtful))[own], wrong=one.wrong[own])
            for one in checks
        ]
        passed, failed = bound.joint_tests(self._scores[own], narrowed, self._share)
        self.tested |= bool(passed or failed)
        if allowed := [test for test in passed if test.threshold >= floor]:
            said = (
                f"at most {percent(c.limit)} of the accepted {c.name} are wrong" for c in checks
            )
            self.promises += [promise for promise in said if promise not in self.promises]
            return allowed[-1].threshold
        if passed:
            self.problems.append(f"too few {checks[-1].name} are sure enough to keep the recall")
        elif failed:
            best = min(failed, key=lambda test: test.errors / test.rows)
            name, limit = checks[best.check].name, checks[best.check].limit
            verb = "was" if best.errors == 1 else "were"
            found = f"of the surest {best.rows} {name}, {best.errors} {verb} wrong"
            lack = "too little evidence" if best.errors < limit * best.rows else "too many"
            self.problems.append(f"{found}, which is {lack} to promise {percent(limit)}")
        else:
            self._note_too_few(min(checks, key=lambda c: c.limit * self._count(c, rows)), rows)
        return math.inf

    def _count(self, check: Check, rows: Mask) -> int:
        return int((check.members & rows & np.isfinite(self._scores)).sum())

    def _can_pass(self, check: Check, rows: Mask, risk: float) -> bool:
        return self._count(check, rows) >= bound.rows_needed(check.limit, risk)

    def _note_too_few(self, check: Check, rows: Mask) -> None:
        needed = f"it takes at least {bound.rows_needed(check.limit, self._share)} rows"
        whose = "" if check.name == "answers" else f" with {check.name}"
        self.problems.append(
            f"{needed}{whose} and no error, and there were {self._count(check, rows)}"
        )
