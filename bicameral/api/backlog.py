"""How long the prompts that wait in one queue will take the engines, estimated from their text."""

import time
from dataclasses import dataclass
from itertools import chain

from cachetools import LRUCache

SHORT_TOKENS = 256
"""A CPU's scheduler lets such a prompt pass the long ones."""
CHARACTERS_PER_TOKEN = 4
_BLOCK_CHARACTERS = 128
_REMEMBERED_BLOCKS = 4096
_BUSY_SECONDS = 2
"""With less work than this, a call's time says little about the engine's rate."""
_PRIOR_SECONDS = 5
_HALF_LIFE_SECONDS = 30


@dataclass(frozen=True)
class Prefill:
    """What one call asks the engine to compute before it can answer."""

    text: str
    """In the prompt's order, so that a start which was seen before counts as cached."""
    other_tokens: int = 0
    copies: int = 1
    """How many prompts each compute the text's uncached part."""
    cache_key: str | None = None
    observed: bool = True
    """Whether the Router sees when it is done. A thought, for one, goes on without a sign."""
    max_generated: float = 0
    """The tokens that each sequence may then write. Infinite if only the context limits them."""


@dataclass(eq=False)
class Entry:
    tokens: int
    expires: float | None


class RecentPrefixes:
    """A rough copy of what the engines' prefix caches hold."""

    def __init__(self) -> None:
        self._blocks: LRUCache[int, None] = LRUCache(_REMEMBERED_BLOCKS)

    def new_tokens(self, prefill: Prefill) -> int:
        blocks = _block_hashes(prefill)
        cached = next((n for n, one in enumerate(blocks) if one not in self._blocks), len(blocks))
        characters = len(prefill.text) - cached * _BLOCK_CHARACTERS
        return prefill.copies * characters // CHARACTERS_PER_TOKEN + prefill.other_tokens

    def add(self, prefill: Prefill) -> None:
        for block in reversed(_block_hashes(prefill)):  # A prompt's end is forgotten first.
            self._blocks[block] = None


def _block_hashes(prefill: Prefill) -> list[int]:
    text, size = prefill.text, _BLOCK_CHARACTERS
    hashes = [hash(prefill.cache_key)]
    for block in range(min(len(text) // size, _REMEMBERED_BLOCKS)):
        hashes.append(hash((hashes[-1], text[block * size : (block + 1) * size])))
    return hashes[1:]


class Backlog:
    def __init__(self) -> None:
        self.rated_speed = 1.0
        """This Router's share of the tokens a second that the engines measured at their start."""
        self._entries: dict[Entry, None] = {}
        self._timed: list[Entry] = []
        self._tokens = {True: 0, False: 0}
        """Of the short entries, and of the long."""
        self._last_end = 0.0
        self._rated_seconds = self._real_seconds = float(_PRIOR_SECONDS)

    @property
    def speed(self) -> float:
        """The rated speed, corrected by how fast the backlog has lately shrunk."""
        return self.rated_speed * self._rated_seconds / self._real_seconds

    def wait(self, tokens: int) -> float:
        """The seconds of work ahead of a new prompt of this size."""
        now = time.monotonic()
        for entry in [one for one in self._timed if (one.expires or 0) <= now]:
            self.remove(entry)
        long = self._tokens[False] if tokens > SHORT_TOKENS else 0
        return (self._tokens[True] + long) / self.speed

    def seconds_until(self, tokens: int, max_wait: float) -> float:
        """Until enough prompts are done for one of this size to wait no longer than `max_wait`."""
        excess, done = (self.wait(tokens) - max_wait) * self.speed, 0
        short = [one.tokens for one in self._entries if one.tokens <= SHORT_TOKENS]
        long = (one.tokens for one in self._entries if one.tokens > SHORT_TOKENS)
        for size in chain(short, long):
            if (done := done + size) >= excess:
                break
        return done / self.speed - (time.monotonic() - self._last_end)

    def add(self, tokens: int, observed: bool) -> Entry:
        now = time.monotonic()
        entry = Entry(tokens, None if observed else now + self.wait(tokens) + tokens / self.speed)
        if not self._entries:
            self._last_end = now
        self._entries[entry] = None
        self._tokens[tokens <= SHORT_TOKENS] += tokens
        if not observed:
            self._timed.append(entry)
        return entry

    def remove(self, entry: Entry, computed: bool = False) -> None:
        """`computed` is false for a call that failed or was cancelled, which measures nothing."""
        if entry not in self._entries:
            return
        now = time.monotonic()
        if entry.expires is not None:
            self._timed.remove(entry)
            now = min(now, entry.expires)
        elif computed and sum(self._tokens.values()) > _BUSY_SECONDS * self.speed:
            self._measure(entry.tokens, now - self._last_end)
        del self._entries[entry]
        self._tokens[entry.tokens <= SHORT_TOKENS] -= entry.tokens
        if computed or entry.expires == now:
            self._last_end = max(self._last_end, now)

    def _measure(self, tokens: int, seconds: float) -> None:
        kept = 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        self._rated_seconds = kept * self._rated_seconds + tokens / self.rated_speed
        self._real_seconds = kept * self._real_seconds + seconds
