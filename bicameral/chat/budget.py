"""The thinking budget: when to force a thought to end, and with which tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

_ANSWER_TOKENS = 1024


def closing_point(token_limit: int) -> int:
    """The length of reply at which `finish_thinking` closes the thought."""
    return max(token_limit - _ANSWER_TOKENS, token_limit // 2)


@dataclass
class Budget:
    closing: Sequence[int]
    thought_limit: int | None = None
    reply_limit: int | None = None
    _reply: int = 0
    _thought: int = 0
    _forced: int = 0

    def next_forced(self, thinking: bool) -> int | None:
        """The token that must come next, if any."""
        limits = ((self._thought, self.thought_limit), (self._reply, self.reply_limit))
        spent = thinking and any(limit is not None and used >= limit for used, limit in limits)
        due = (spent or self._forced > 0) and self._forced < len(self.closing)
        return self.closing[self._forced] if due else None

    def advance(self, thinking: bool) -> None:
        """Counts one token. `thinking` is the state before it."""
        self._forced += self.next_forced(thinking) is not None
        self._reply += 1
        self._thought += thinking
