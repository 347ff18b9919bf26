"""How one choice is split into passes, and how their answers are merged."""

import math
import zlib
from collections.abc import Callable, Coroutine, Sequence
from itertools import accumulate, pairwise
from random import Random

from bicameral.config.types import TournamentMerge
from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import log_floored, normalise, softmax
from bicameral.decision.types import Distribution

Pass = Callable[[Sequence[int]], Coroutine[None, None, Distribution]]
"""Shows the options with these indices, in this order, and gives a probability for each."""

GROUP_SIZE = 16
SHUFFLES = 3


def count_passes(strategy: str, count: int) -> int:
    if strategy == "tournament" and count > GROUP_SIZE:
        return math.ceil(count / GROUP_SIZE) + 1
    return {"permute": 1 + SHUFFLES, "rotate": 2}.get(strategy, 1)


async def run_strategy(
    strategy: str, ask: Pass, count: int, question: str, merge: TournamentMerge
) -> Distribution:
    if strategy == "tournament":
        return await tournament(ask, count, merge)
    if strategy == "permute":
        return await permute(ask, count, question)
    if strategy == "rotate":
        return await rotate(ask, count)
    return await ask(range(count))


def overall_label_mass(strategy: str, masses: Sequence[float]) -> float:
    """Most groups of a tournament lack the right option, so only its final counts."""
    return masses[-1] if strategy == "tournament" else math.fsum(masses) / len(masses)


async def permute(ask: Pass, count: int, question: str) -> Distribution:
    random = Random(zlib.crc32(question.encode()))
    orders = [list(range(count))] + [random.sample(range(count), count) for _ in range(SHUFFLES)]
    return normalise(map(sum, await _by_option(ask, orders)))


async def rotate(ask: Pass, count: int) -> Distribution:
    """Each option is shown under two labels, and those at the ends of the list also in its middle.

    The mean is of log-probabilities, because that is where a label's prior is added.
    """
    orders = [[*range(start, count), *range(start)] for start in (0, count // 2)]
    totals = [sum(map(log_floored, own)) for own in await _by_option(ask, orders)]
    return softmax(totals, len(orders))


async def _by_option(ask: Pass, orders: list[list[int]]) -> list[tuple[float, ...]]:
    """Each option's probabilities, from one pass in each order."""
    answers = await fan_out(map(ask, orders))
    return list(zip(*map(in_given_order, orders, answers), strict=True))


def in_given_order(order: Sequence[int], answer: Distribution) -> Distribution:
    """Undoes the `order` in which the options were shown."""
    return [probability for _, probability in sorted(zip(order, answer, strict=True))]


async def tournament(ask: Pass, count: int, merge: TournamentMerge) -> Distribution:
    groups = split_evenly(count)
    in_group = [p for answer in await fan_out(map(ask, groups)) for p in answer]
    if len(groups) == 1:
        return in_group  # The final would repeat the same pass.

    finalists = _finalists(groups, in_group)
    in_final = dict(zip(finalists, await ask(finalists), strict=True))
    # For each group: its finalists' total probability in the final, and within the group.
    shares = [sum(in_final.get(option, 0.0) for option in group) for group in groups]
    covers = [sum(in_group[option] for option in group if option in in_final) for group in groups]
    if merge == "odds":
        finalist_scale = 1.0
        scales = [share / cover for share, cover in zip(shares, covers, strict=True)]
    else:
        finalist_scale = sum(share * cover for share, cover in zip(shares, covers, strict=True))
        scales = shares
    return normalise(
        in_final[option] * finalist_scale if option in in_final else in_group[option] * scale
        for group, scale in zip(groups, scales, strict=True)
        for option in group
    )


def split_evenly(count: int) -> list[range]:
    groups = math.ceil(count / GROUP_SIZE)
    size, larger = divmod(count, groups)
    edges = accumulate((size + (group < larger) for group in range(groups)), initial=0)
    return [range(start, end) for start, end in pairwise(edges)]


def _finalists(groups: list[range], in_group: Distribution) -> list[int]:
    winners = {max(group, key=in_group.__getitem__) for group in groups}
    rest = sorted(set(range(len(in_group))) - winners, key=lambda i: (-in_group[i], i))
    return sorted([*winners, *rest[: GROUP_SIZE - len(winners)]])
