import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicameral.decision.probability import softmax
from bicameral.decision.strategies import permute, split_evenly, tournament
from bicameral.decision.trie import make_distinct, read_trie
from bicameral.errors import EngineFault

weights = st.lists(st.floats(1e-6, 1), min_size=2, max_size=256)


def fixed_odds(weights):
    async def ask(shown):
        total = sum(weights[i] for i in shown)
        return [weights[i] / total for i in shown]

    return ask


@given(weights)
def test_strategies_are_exact_when_odds_do_not_depend_on_the_options_shown(weights):
    expected = pytest.approx([weight / sum(weights) for weight in weights], rel=1e-9)
    assert asyncio.run(tournament(fixed_odds(weights), len(weights), "odds")) == expected
    assert asyncio.run(permute(fixed_odds(weights), len(weights), "q")) == expected


async def test_the_jev_merge_spreads_equal_options_as_its_server_does():
    merged = await tournament(fixed_odds([1] * 40), 40, "jev")
    assert (round(min(merged), 4), round(max(merged), 3)) == (0.0045, 0.052)


def test_groups_are_even_and_larger_first():
    assert [len(group) for group in split_evenly(40)] == [14, 13, 13]
    assert [len(group) for group in split_evenly(17)] == [9, 8]
    assert [i for group in split_evenly(129) for i in group] == list(range(129))


async def test_a_failed_pass_cancels_the_others():
    cancelled = []

    async def ask(shown):
        if 0 in shown:
            await asyncio.sleep(0)
            raise EngineFault("no label")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(shown)

    with pytest.raises(EngineFault):
        await tournament(ask, 64, "odds")
    await asyncio.sleep(0)
    assert len(cancelled) == 3


@pytest.mark.parametrize("scores", [[-math.inf, -math.inf], [0.0, math.nan]])
def test_unusable_scores_are_an_error(scores):
    with pytest.raises(EngineFault):
        softmax(scores)


def score(path, token):
    return -((hash((*path, token)) % 50) / 10)


async def read_scores(path, tokens):
    return [score(path, token) for token in tokens]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4).map(tuple), min_size=2))
def test_a_name_has_the_product_of_its_branches(names):
    paths = make_distinct(names, end=9)
    expected = []
    for path in paths:
        probability = 1 / paths.count(path)
        for depth, token in enumerate(path):
            siblings = {other[depth] for other in paths if other[:depth] == path[:depth]}
            total = sum(math.exp(score(path[:depth], sibling)) for sibling in siblings)
            probability *= math.exp(score(path[:depth], token)) / total
        expected.append(probability)
    assert asyncio.run(read_trie(read_scores, paths, 0))[0] == pytest.approx(expected)


async def test_label_mass_is_what_stays_on_a_path_at_every_branch():
    async def read(path, tokens):
        return [math.log(share) for share in ({(): (0.2, 0.5), (2,): (0.1, 0.3)})[path]]

    _, mass = await read_trie(read, [(1, 0), (2, 3), (2, 4)], 0)
    assert mass == pytest.approx(0.2 + 0.5 * 0.4)


async def test_a_light_node_is_not_read_and_its_options_share_its_mass():
    asked = []

    async def read(path, tokens):
        asked.append(path)
        return [0.0, -12.0]

    result, _ = await read_trie(read, [(1, 0), (2, 3), (2, 4)], 1e-4)
    assert asked == [()]
    assert result[1] == result[2] == pytest.approx(math.exp(-12) / 2, rel=1e-4)
