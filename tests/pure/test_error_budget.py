"""The certified threshold keeps its promise."""

import numpy as np
import pytest
from scipy import stats

from bicameral.schemas.promise import Budget
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.bound import (
    Check,
    attempt_risk,
    joint_tests,
    rows_needed,
    within_limit,
)
from bicameral.tasks.certify.drift import audit_refutation, coverage_drift
from bicameral.tasks.certify.evidence import HeldRow, merged
from bicameral.tasks.certify.sample import Sample

TRIALS = 600


def simulated_task(draw, shape, max_error):
    """A population: its distinct scores, their shares, and the chance of an error at each."""
    count = draw.choice([1, 2, 5]) if shape == "ties" else 400
    scores = np.linspace(1, 0, count, endpoint=False)
    risks = {
        "rising": max_error * draw.uniform(1, 8) * (1 - scores) ** draw.uniform(0.3, 3),
        "just over": np.full(count, 1.02 * max_error),
        "ties": np.sort(draw.uniform(0.5, 2, count)) * max_error,
        "confidently wrong": np.where(scores > 0.9, 4, draw.uniform(0.2, 1.2)) * max_error,
    }[shape]
    return scores, draw.dirichlet(np.full(count, 5)), np.minimum(risks, 1)


@pytest.mark.parametrize("rows", [10, 50, 200, 2000])
@pytest.mark.parametrize("shape", ["rising", "just over", "ties", "confidently wrong"])
def test_the_promise_is_broken_in_at_most_a_tenth_of_trials(shape, rows):
    draw, broken, certified = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        max_error = draw.choice([0.05, 0.1, 0.3])
        scores, shares, risks = simulated_task(draw, shape, max_error)
        drawn = draw.choice(len(scores), rows, p=shares)
        passed, _ = error_tests(scores[drawn], draw.random(rows) < risks[drawn], max_error, 0.1)
        if passed:
            above = scores >= passed[-1].threshold
            certified += 1
            broken += np.average(risks[above], weights=shares[above]) > max_error
    assert stats.binomtest(broken, TRIALS, 0.1, alternative="greater").pvalue > 0.01
    # Accepting nothing would keep the promise too.
    assert certified > TRIALS / 2 or (shape, rows) != ("rising", 2000)


def test_the_bound_is_clopper_pearsons():
    for rows in (1, 44, 45, 300):
        for errors in range(min(rows, 20) + 1):
            test = stats.binomtest(errors, rows, alternative="less")
            assert within_limit(errors, rows, 0.05, 0.1) == (test.proportion_ci(0.9).high <= 0.05)
    assert [rows_needed(0.05, 0.1), rows_needed(0.1, 0.1), rows_needed(0.05, 0.06)] == [45, 22, 55]


def test_all_attempts_together_spend_a_tenth():
    assert 0.0999 < sum(map(attempt_risk, range(1000))) <= 0.1


def accepted_rows(scores, wrong, max_error=0.05):
    passed, _ = error_tests(scores, wrong, max_error, 0.1)
    return passed[-1].rows if passed else 0


def test_testing_stops_at_a_failure_and_never_splits_a_tie():
    scores = np.linspace(1, 0.001, 1000)
    wrong = np.isin(np.arange(1000), range(600, 640))
    assert within_limit(40, 1000, 0.05, 0.1)
    assert accepted_rows(scores, wrong) == 620
    assert accepted_rows(np.repeat([0.9, 0.5], 100), np.arange(200) >= 180) == 100
    # Scores that only rounding could tell apart are a tie too.
    assert accepted_rows(np.repeat([1, 1 - 1e-6], 100), np.arange(200) >= 180) == 0
    assert [accepted_rows(scores[:rows], wrong[:rows]) for rows in (44, 45)] == [0, 45]


def sample_of(answers, labels, scores=0.9):
    count = len(answers)
    arrays = np.array(answers, object), np.array(labels, object), np.broadcast_to(scores, count)
    return Sample(*arrays, np.zeros(count), np.zeros(count, bool), np.full((count, 3), np.nan))


def test_a_task_with_a_flat_1_percent_error_is_certified_on_350_rows():
    draw, passed = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        answers = draw.choice(["a", "b", "c"], 350).tolist()
        labels = np.where(draw.random(350) < 0.01, "other", answers).tolist()
        sample = sample_of(answers, labels, draw.random(350))
        passed += certify(sample, "abc", Budget(max_error=0.05)).status == "passed"
    assert passed / TRIALS >= 0.85


def rare(false_positives, true_positives, missed, negatives):
    """Missed rows are the least sure of those that are answered false."""
    answers = ["true"] * (false_positives + true_positives) + ["false"] * (missed + negatives)
    labels = ["false"] * false_positives + ["true"] * (true_positives + missed)
    scores = np.r_[np.full(false_positives + true_positives, 0.99), np.linspace(0.6, 0.9, missed)]
    scores = np.r_[scores, np.linspace(0.7, 1, negatives)]
    return sample_of(answers, labels + ["false"] * negatives, scores)


def certified(sample, **budget):
    return certify(sample, ["false", "true"], Budget(**budget))


def test_a_budget_that_the_constant_answer_meets_promises_nothing():
    found = certified(rare(0, 0, 46, 1454), max_error=0.05)
    assert (found.thresholds, found.coverage, found.risk) == ({}, 0, 0)
    assert "always answering 'false' is wrong on only 3.1%" in found.message
    assert 'Ask for min_recall: {"true": 0.8}' in found.message
    assert certified(rare(0, 0, 46, 1454), max_error={"false": 0.05}).thresholds == {}
    assert certified(rare(0, 0, 46, 1454), max_error=0.02).status == "passed"


def test_a_failure_tells_too_few_rows_from_too_many_errors():
    found = certified(rare(1, 59, 0, 60), max_error={"true": 0.05})
    assert "60 'true' answers, 1 was wrong, which is too little evidence" in found.message
    found = certified(rare(9, 51, 0, 60), max_error={"true": 0.05})
    assert "9 were wrong, which is too many" in found.message


def test_a_dominant_answer_cannot_hide_the_errors_of_another():
    found = certified(rare(60, 40, 100, 2000), max_error=0.05)
    assert (found.apart, list(found.thresholds)) == ("false", ["false"])
    assert "of the surest 100 'true' answers, 60 were wrong" in found.message
    by_label = {one.label: one for one in found.labels}
    assert (by_label["true"].rows, by_label["true"].given, by_label["true"].accepted) == (
        140,
        100,
        0,
    )
    assert by_label["false"].errors == by_label["true"].missed == found.errors


@pytest.mark.parametrize(
    ("budget", "answers"),
    [
        ({"max_error": {"true": 0.2}}, ["true"]),
        ({"min_recall": {"true": 0.8}}, ["false"]),
        ({"max_error": {"true": 0.2}, "min_recall": {"true": 0.8}}, ["false", "true"]),
        ({"max_error": {"true": 0.2, "*": 0.02}}, ["false", "true"]),
        ({"max_error": 0.2, "min_recall": {"true": 0.8}}, ["false", "true"]),
        ({"max_error": {"true": 0.05}, "min_recall": {"true": 0.8}}, ["false"]),
    ],
)
def test_only_answers_that_a_promise_covers_are_accepted(budget, answers):
    found = certified(rare(10, 90, 100, 2000), **budget)
    assert list(found.thresholds) == answers
    assert "min_recall" not in budget or 0 < found.labels[1].missed < 0.2 * 190


@pytest.mark.parametrize("positives", [15, 40, 200])
def test_a_recall_is_broken_in_at_most_the_risk_of_trials(positives):
    draw, broken = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        labels = ["true"] * positives + ["false"] * 50
        sample = sample_of(["false"] * len(labels), labels, draw.random(len(labels)))
        broken += (certified(sample, min_recall={"true": 0.8}).threshold or 1) < 0.8
    assert stats.binomtest(broken, TRIALS, 0.06, alternative="greater").pvalue > 0.01
    assert broken > 0


def test_a_file_that_comes_again_relabels_and_another_sample_adds():
    def after(*files):
        stored = []
        for file in files:
            stored = merged(stored, [HeldRow(None, *row, 0, False) for row in file.split()])
        return " ".join(row.state + row.label for row in stored)

    assert after("a1 b1 b2 b2", "a1 b1 b2 b2") == "a1 b1 b2 b2"
    assert after("a1 b1 b2 b2", "b2 b1 b1 a3 c1") == "a3 b1 b2 b1 c1"
    assert after("a1 b2 b2 b2", "b1") == "a1 b2 b2 b1"
    assert after("a1 b2 b2", "c1 b2 b2") == "a1 b2 b2 c1 b2 b2"


def test_drift_needs_a_significant_change():
    found = certify(sample_of(["a", "b"] * 500, ["a", "b"] * 500), "ab", Budget(max_error=0.05))
    certificate = found.model_copy(update={"coverage": 0.7})

    def share(part, count):
        return [True] * round(part * count) + [False] * round((1 - part) * count)

    def audited(wrong):
        labels = ["b" if one else "a" for one in wrong]
        return audit_refutation(certificate, ["a"] * len(wrong), labels, [True] * len(wrong))

    for passed in (share(0.67, 2000), share(0, 10), share(1, 2000)):
        assert coverage_drift(certificate, passed) is None
    assert "60.0% of the last 2000" in coverage_drift(certificate, share(0.6, 2000))
    assert audited(share(0.1, 50)) is None
    assert "10 of 50 accepted answers" in audited(share(0.2, 50)).reason
    assert audited([False] * 2000 + share(0.3, 50)).first == 2000


def test_repeats_do_not_hide_that_an_answer_is_dominant():
    sample = rare(21, 279, 0, 3000)
    sample.doubtful[800:] = True
    assert certified(sample, max_error=0.05).apart == "false"


def error_tests(scores, wrong, limit, risk):
    return joint_tests(scores, [Check(limit, np.ones(len(scores), bool), wrong)], risk)
