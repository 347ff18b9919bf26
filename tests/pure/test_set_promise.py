"""The promise under `multilabel`, on simulated tasks whose true errors are known."""

import numpy as np
import pytest

from bicameral.schemas.label_sets import join_labels
from bicameral.schemas.promise import Budget
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.sample import Sample

OPTIONS = np.array(["a", "b", "c"], object)
TEXTS = 2000


def world(draw, shares, flattery=2.0):
    """The classifier's probabilities, and the true ones, which are less extreme."""
    has = draw.random((TEXTS, 3)) < shares
    doubt = draw.beta(1, 12, (TEXTS, 3)) / 2 * np.where(has, 2, 2 * np.array(shares))
    true_doubt = np.minimum(flattery * doubt + 0.02 * np.array(shares), 0.6)
    return np.where(has, 1 - doubt, doubt), np.where(has, 1 - true_doubt, true_doubt)


def sample_of(believed, truth):
    labels, count = [join_labels(OPTIONS[row]) for row in truth], len(truth)
    return Sample.of(list(OPTIONS), believed, [0] * count, labels, [False] * count, (), True)


def is_false(budget, accepted, believed, true):
    """By the documented promise, and by none of the code that makes it."""
    given = believed > 0.5
    wrong = 1 - np.where(given, true, 1 - true).prod(1)
    empty = ~given.any(1)
    broken = []
    for label, limit in budget.error_limits.items():
        if label == "*":
            parts = (empty, ~empty) if empty.mean() > 0.7 else (np.ones(TEXTS, bool),)
            broken += [wrong[accepted & p].sum() > limit * (accepted & p).sum() for p in parts]
        else:
            own = accepted & given[:, (place := "abc".index(label))]
            broken.append((1 - true[own, place]).sum() > limit * own.sum())
    for label, recall in budget.recall_limits.items():
        missed = accepted & ~given[:, (place := "abc".index(label))]
        broken.append(true[missed, place].sum() > (1 - recall) * true[:, place].sum())
    return any(broken)


@pytest.mark.parametrize(
    ("shares", "budget"),
    [
        ([0.4, 0.3, 0.3], {"max_error": 0.2}),
        ([0.1, 0.05, 0.05], {"max_error": 0.12}),
        ([0.4, 0.3, 0.3], {"max_error": {"a": 0.12, "b": 0.15}}),
        ([0.4, 0.3, 0.3], {"min_recall": {"a": 0.93}}),
        ([0.4, 0.3, 0.02], {"max_error": {"*": 0.25, "c": 0.1}, "min_recall": {"b": 0.9}}),
    ],
)
def test_it_holds_and_accepts(shares, budget):
    draw, budget = np.random.default_rng(0), Budget(**budget)
    believed, true = world(draw, shares)
    everyone, false, coverage = sample_of(believed, true > 0.5), [], []
    assert is_false(budget, np.ones(TEXTS, bool), believed, true)
    for _ in range(40):
        rows = draw.integers(TEXTS, size=800)
        sample = sample_of(believed[rows], draw.random((800, 3)) < true[rows])
        accepted = everyone.accepted(certify(sample, list(OPTIONS), budget))
        false.append(is_false(budget, accepted, believed, true))
        coverage.append(accepted.mean())
    assert np.mean(false) <= 0.1
    assert np.mean(coverage) > 0.1


def test_a_budget_that_no_labels_at_all_would_meet_promises_nothing():
    believed, true = world(np.random.default_rng(0), [0.01] * 3)
    certificate = certify(sample_of(believed, true > 0.5), list(OPTIONS), Budget(max_error=0.1))
    assert (certificate.status, "always answering []" in certificate.message) == ("failed", True)


def test_a_label_too_rare_to_test_is_never_accepted_and_does_not_stop_the_others():
    believed, true = world(np.random.default_rng(0), [0.4, 0.3, 0.005])
    budget = Budget(max_error={"a": 0.1, "c": 0.1})
    certificate = certify(sample_of(believed, true > 0.5), list(OPTIONS), budget)
    answers = '["a"]', '["a", "c"]', '["b"]'
    assert [certificate.accepts(one, 1, 0) for one in answers] == [True, False, False]
