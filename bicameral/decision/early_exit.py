"""Reads the answer at a thought's step boundaries, and says when enough reads agree.

The idea is that of Dynasor (Fu et al., arXiv 2412.20993) and DEER (Yang et al., arXiv 2504.15895).
"""

import re
from collections.abc import Awaitable, Callable, Sequence

from bicameral.config.decide import EarlyExit
from bicameral.decision.probability import first_maximum, softmax
from bicameral.decision.reader import Logprobs
from bicameral.decision.types import Usage

_STEP_ENDS = {
    "paragraph": re.compile(r"\n\n\Z"),
    # A full stop after a digit may be a decimal point.
    "sentence": re.compile(r"(\D[.?!]|[\n。])\Z"),
}


class ExitWatcher:
    """Where it stops follows from the thought's tokens alone, however they arrive."""

    def __init__(
        self,
        rule: EarlyExit,
        decode: Callable[[Sequence[int]], str],
        read_after: Callable[[list[int]], Awaitable[Logprobs]],
    ) -> None:
        self._rule, self._decode, self._read_after = rule, decode, read_after
        self._next = rule.step_tokens
        self._leader: int | None = None
        self._streak = 0
        self.usage = Usage()

    async def advance(self, ids: list[int]) -> tuple[list[int], list[float]] | None:
        """Takes the thought so far. Gives the part to keep and its last read, once it may end."""
        while (end := self._next) <= len(ids):
            self._next += 1
            # Two tokens, because some models write a blank line as two single newlines.
            if not _STEP_ENDS[self._rule.at].search(self._decode(ids[max(0, end - 2) : end])):
                continue
            self._next = end + self._rule.step_tokens
            read = await self._read_after(ids[:end])
            self.usage += read.usage
            probabilities = softmax(read.values)
            sure = max(probabilities) >= self._rule.confidence
            leader = first_maximum(probabilities) if sure else None
            self._streak = self._streak + 1 if leader == self._leader else 1
            self._leader = leader
            if sure and self._streak == self._rule.reads:
                return ids[:end], read.values
        return None
