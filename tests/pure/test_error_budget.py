"""The certified threshold keeps its promise."""

import numpy as np
import pytest
from scipy import stats

from bicameral.registry.drift import drift_reason
from bicameral.training.error_budget import certify, rows_needed, within_budget
from deployments.serve.scrape import merge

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
        bound = certify(scores[drawn], draw.random(rows) < risks[drawn], max_error)
        if bound.threshold is not None:
            above = scores >= bound.threshold
            certified += 1
            broken += np.average(risks[above], weights=shares[above]) > max_error
    assert stats.binomtest(broken, TRIALS, 0.1, alternative="greater").pvalue > 0.01
    # Accepting nothing would keep the promise too.
    assert certified > TRIALS / 2 or (shape, rows) != ("rising", 2000)


def test_the_bound_is_clopper_pearsons():
    for rows in (1, 44, 45, 300):
        for errors in range(min(rows, 20) + 1):
            test = stats.binomtest(errors, rows, alternative="less")
            assert within_budget(errors, rows, 0.05) == (test.proportion_ci(0.9).high <= 0.05)
    assert [rows_needed(0.05), rows_needed(0.05, 1), rows_needed(0.1)] == [45, 77, 22]


def test_testing_stops_at_the_first_failure_and_never_splits_a_tie():
    scores = np.linspace(1, 0.001, 1000)
    wrong = np.isin(np.arange(1000), range(300, 320))
    assert within_budget(20, 1000, 0.05)
    assert certify(scores, wrong, 0.05).accepted == 300 + 10 * within_budget(10, 310, 0.05)
    tied = certify(np.repeat([0.9, 0.5], 100), np.arange(200) >= 180, 0.05)
    assert (tied.threshold, tied.accepted) == (pytest.approx(0.9, abs=1e-4), 100)
    # Scores that only rounding could tell apart are a tie too.
    assert certify(np.repeat([1, 1 - 1e-6], 100), np.arange(200) >= 180, 0.05).threshold is None
    assert certify(scores[:44], wrong[:44], 0.05).threshold is None
    assert certify(scores[:45], wrong[:45], 0.05).accepted == 45


def test_drift_needs_a_significant_change():
    certificate = {"max_error": 0.05, "rows": 1000, "coverage": 0.7}

    def share(part, count):
        return [True] * round(part * count) + [False] * round((1 - part) * count)

    for passed, wrong in [
        (share(0.67, 2000), []),
        (share(0, 10), []),
        (share(1, 2000), share(0.1, 50)),
    ]:
        assert drift_reason(certificate, passed, wrong) is None
    assert "60.0% of the last 2000" in drift_reason(certificate, share(0.6, 2000), [])
    assert "10 of 50 audited" in drift_reason(certificate, [], share(0.2, 50))


def test_the_scrapes_of_two_nodes_become_one():
    def node(number):
        ours = "# HELP ray_bicameral_a A.\n# TYPE ray_bicameral_a counter\n"
        ours += f'ray_bicameral_a{{n="{number}"}} 1\n'
        return f"{ours}# HELP ray_node_cpu C.\nray_node_cpu 3\n"

    lines = merge([node(1), node(2)]).splitlines()
    assert lines == [*node(1).splitlines()[:3], node(2).splitlines()[2]]
