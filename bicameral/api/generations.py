"""When the replies or thoughts of one queue will end, estimated from their token limits."""

import time
from dataclasses import dataclass

_KEPT = 0.9
"""Of what earlier generations have shown, each time that one ends."""


@dataclass(eq=False)
class Generation:
    sequences: int
    tokens: int
    """The most that each may write."""
    began: float


class Generations:
    def __init__(self) -> None:
        self._running: set[Generation] = set()
        self._seconds = self._tokens = 0.0

    def wait(self, sequences: int, seats: int, tokens_per_second: float) -> float:
        """The seconds until the engines' batches have room for these. Zero if they have it now."""
        excess = sum(one.sequences for one in self._running) + min(sequences, seats) - seats
        if excess <= 0:
            return 0.0
        # Most replies end far short of their limits, so the pace is learnt from those that ended.
        pace = self._seconds / self._tokens if self._tokens else seats / tokens_per_second
        now = time.monotonic()
        # One that is overdue is taken to go on for as long again.
        ends = sorted((abs(g.began + pace * g.tokens - now), g.sequences) for g in self._running)
        return next(seconds for seconds, count in ends if (excess := excess - count) <= 0)

    def add(self, sequences: int, tokens: int) -> Generation:
        generation = Generation(sequences, tokens, time.monotonic())
        if tokens:
            self._running.add(generation)
        return generation

    def remove(self, generation: Generation, finished: bool = False) -> None:
        """One that failed or was cancelled says nothing of the pace."""
        if finished and generation in self._running:
            self._seconds = _KEPT * self._seconds + time.monotonic() - generation.began
            self._tokens = _KEPT * self._tokens + generation.tokens
        self._running.discard(generation)
