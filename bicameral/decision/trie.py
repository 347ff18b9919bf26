"""Probabilities of whole answers, read along the trie of their tokens."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import normalise, softmax
from bicameral.decision.types import Distribution

Path = tuple[int, ...]
ReadAfter = Callable[[Path, list[int]], Awaitable[list[float]]]
"""The log-probabilities of some tokens, after the prompt and a path."""


@dataclass(frozen=True)
class _Node:
    options: list[int]
    mass: float
    raw_mass: float
    """As the model gave it, before each branch's tokens were scaled to sum to 1."""


def make_distinct(paths: Sequence[Path], end: int) -> list[Path]:
    """Append `end`, which no path holds, to each path that a longer one begins with."""
    ordered = sorted(set(paths))
    prefixes = {path for path, after in pairwise(ordered) if after[: len(path)] == path}
    return [(*path, end) if path in prefixes else path for path in paths]


async def read_trie(
    read: ReadAfter, paths: Sequence[Path], prune_below: float
) -> tuple[Distribution, float]:
    """The paths' probabilities, and how much of the model's probability stayed on any path.

    No path may be a proper prefix of another. Equal paths share their mass.
    """
    probabilities = [0.0] * len(paths)
    raw_masses = []

    async def expand(node: _Node) -> list[_Node]:
        own = [paths[option] for option in node.options]
        depth = _common_length(own)
        if depth == len(own[0]) or node.mass < prune_below:
            for option in node.options:
                probabilities[option] = node.mass / len(node.options)
            raw_masses.append(node.raw_mass)
            return []
        children: dict[int, list[int]] = defaultdict(list)
        for option in node.options:
            children[paths[option][depth]].append(option)
        logprobs = await read(own[0][:depth], list(children))
        return [
            _Node(options, node.mass * share, node.raw_mass * math.exp(value))
            for options, share, value in zip(
                children.values(), softmax(logprobs), logprobs, strict=True
            )
        ]

    level = [_Node(list(range(len(paths))), 1.0, 1.0)]
    while level:
        level = [child for children in await fan_out(map(expand, level)) for child in children]
    return normalise(probabilities), min(1.0, math.fsum(raw_masses))


def _common_length(paths: list[Path]) -> int:
    pairs = zip(min(paths), max(paths), strict=False)
    return next((i for i, (low, high) in enumerate(pairs) if low != high), len(min(paths)))
