"""The speed benchmark's intervals."""

import random

import pytest

from benchmarks.speed.intervals import difference, ratio


def test_the_interval_is_students():
    found = difference([11, 22, 33], [10, 20, 30])
    assert (found.value, found.high) == pytest.approx((2, 2 + 4.302653 / 3**0.5))


def test_it_covers_the_true_ratio_in_about_19_runs_of_20():
    chance = random.Random(0)

    def rounds(level):
        return [level * chance.lognormvariate(0, 0.1) for _ in range(5)]

    found = [ratio(rounds(3), rounds(2)) for _ in range(1000)]
    assert 930 <= sum(one.low < 1.5 < one.high for one in found) <= 970
