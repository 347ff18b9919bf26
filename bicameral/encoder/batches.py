"""A sentence encoder, which batches its callers' texts and pools over the windows of long ones."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bicameral.encoder.tokens import WindowTokenizer
from bicameral.errors import EngineFault
from bicameral.model.identity import Identity
from bicameral.tasks.embeddings import Embeddings

_BACKGROUND_TURN = 5
"""Under constant traffic, a fit still gets one batch in this many."""
_LOOK_AHEAD = 256
_INLINE_CHARACTERS = 1000
"""Fewer are tokenized in less time than it takes to wake a thread."""


class Runtime(Protocol):
    """What computes a model's forward pass."""

    width: int
    workers: int
    """How many batches it runs at once."""

    def fits(self, lengths: Sequence[int]) -> bool:
        """Whether windows of these lengths make one batch, which a live request may wait for."""

    def embed(self, windows: list[list[int]]) -> NDArray[np.float32]: ...


@dataclass
class _Job:
    windows: deque[tuple[int, list[int]]]
    """Those that no worker has taken, each with the index of its text, the shortest first."""
    unfinished: int
    sums: NDArray[np.float32]
    background: bool
    done: asyncio.Future[None]


_Batch = list[tuple[_Job, int, list[int]]]


def _deliver(batch: _Batch, outcome: NDArray[np.float32] | Exception) -> None:
    for row, (job, index, ids) in enumerate(batch):
        if job.done.done():
            continue
        if isinstance(outcome, Exception):
            job.done.set_exception(EngineFault(f"the encoder failed: {outcome}"))
            continue
        job.sums[index] += len(ids) * outcome[row]
        job.unfinished -= 1
        if not job.unfinished:
            job.done.set_result(None)


class SentenceEncoder:
    def __init__(self, tokenizer: WindowTokenizer, runtime: Runtime, identity: Identity) -> None:
        self.tokenizer, self.runtime, self.identity = tokenizer, runtime, identity
        self._threads = ThreadPoolExecutor(runtime.workers, "encoder")
        self._jobs: list[_Job] = []
        self._lock = threading.Lock()
        self._busy = self._turn = 0

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        """A unit vector for each text, or all zeros for one that the tokenizer cannot read."""
        if sum(map(len, texts)) < _INLINE_CHARACTERS:
            tokenized = self.tokenizer.tokenize(texts)
        else:
            tokenized = await asyncio.to_thread(self.tokenizer.tokenize, texts)
        windows = [
            (i, ids) for i, one in enumerate(tokenized) if one.readable for ids in one.windows
        ]
        windows.sort(key=lambda window: len(window[1]))
        sums = np.zeros((len(texts), self.runtime.width), "f4")
        if windows:
            done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            with self._lock:
                self._jobs.append(_Job(deque(windows), len(windows), sums, background, done))
                self._hire()
            await done
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        if not np.isfinite(lengths).all():
            raise EngineFault("the encoder returned no usable embedding")
        vectors = np.divide(sums, lengths, out=np.zeros_like(sums), where=lengths > 0)
        tokens = [sum(map(len, one.windows)) for one in tokenized]
        return Embeddings(vectors, tokens, self.identity)

    def _hire(self) -> None:
        if self._busy < self.runtime.workers and (not self._busy or self._is_behind()):
            self._busy += 1
            self._threads.submit(self._work)

    def _is_behind(self) -> bool:
        """Whether over half a batch waits. Until then, one worker's larger batches cost less."""
        waiting = (len(ids) for job in self._jobs for _, ids in job.windows)
        lengths = list(islice(waiting, _LOOK_AHEAD))
        return bool(lengths) and not self.runtime.fits(2 * lengths)

    def _work(self) -> None:
        """It takes its batches itself, so that it never waits for a busy event loop."""
        while True:
            with self._lock:
                if not ((self._busy == 1 or self._is_behind()) and (batch := self._next_batch())):
                    self._busy -= 1
                    return
                self._hire()
            outcome: NDArray[np.float32] | Exception
            try:
                outcome = self.runtime.embed([ids for _, _, ids in batch])
            except Exception as error:  # noqa: BLE001 (its callers get it)
                outcome = error
            with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                batch[0][0].done.get_loop().call_soon_threadsafe(_deliver, batch, outcome)

    def _next_batch(self) -> _Batch:
        """The smallest jobs go first, so that a single decision never waits for a file's."""
        self._jobs = [job for job in self._jobs if job.windows and not job.done.done()]
        self._turn += 1
        prefer_background = self._turn % _BACKGROUND_TURN == 0
        jobs = [job for job in self._jobs if job.background == prefer_background] or self._jobs
        batch: _Batch = []
        lengths: list[int] = []
        for job in sorted(jobs, key=lambda job: len(job.windows)):
            while job.windows:
                lengths.append(len(job.windows[0][1]))
                if batch and not self.runtime.fits(lengths):
                    return batch
                batch.append((job, *job.windows.popleft()))
        return batch
