"""The speed benchmark calls a target met only when its interval says so."""

import random

import pytest

from benchmarks.speed.intervals import difference, ratio


def test_the_interval_is_students():
    found = difference([11, 22, 33], [10, 20, 30])
    assert (found.value, found.high) == pytest.approx((2, 2 + 4.302653 / 3**0.5))


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [([12, 24.1, 36], True), ([9, 18.1, 27], False), ([9, 30, 45], None), ([99], None)],
)
def test_a_target_inside_the_interval_is_neither_met_nor_missed(ours, verdict):
    found = ratio(ours, [10, 20, 30][: len(ours)])
    assert found.meets(1.1, at_least=True) is verdict
    assert found.meets(1.1, at_least=False) is (None if verdict is None else not verdict)


def test_it_covers_the_true_ratio_in_about_19_runs_of_20():
    chance = random.Random(0)

    def rounds(level):
        return [level * chance.lognormvariate(0, 0.1) for _ in range(5)]

    found = [ratio(rounds(3), rounds(2)) for _ in range(1000)]
    assert 930 <= sum(one.low < 1.5 < one.high for one in found) <= 970
