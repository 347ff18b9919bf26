"""A sentence encoder, which batches its callers' texts and pools over the windows of long ones."""

import asyncio
import math
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from bicameral.config.encoder import EncoderConfig
from bicameral.errors import ConfigError, EngineFault
from bicameral.model.identity import Identity, revision_of
from bicameral.tasks.embeddings import Embeddings

_DEFAULT_THREADS = 4
_MAX_WINDOW = 512
_BATCH_TOKENS = {"cpu": 768, "cuda": 32_768}
"""With padding. A live request waits for one batch at the most."""
_PASS_TOKENS = {"cpu": 40, "cuda": 32_768}
"""About what a pass costs by itself, in tokens."""
_BACKGROUND_TURN = 5
"""Under constant traffic, a fit still gets one batch in this many."""


@dataclass
class _Job:
    windows: deque[tuple[int, list[int]]]
    """Each with the index of its text, the shortest first."""
    sums: NDArray[np.float32]
    background: bool
    done: asyncio.Future[None]


class SentenceEncoder:
    def __init__(self, config: EncoderConfig) -> None:
        self._device = "cuda" if config.gpus_per_replica else "cpu"
        try:
            self._model = SentenceTransformer(
                config.source,
                revision=config.revision,
                device=self._device,
                model_kwargs={"dtype": torch.float32},
            ).eval()
            self._tokenizer = Tokenizer.from_str(self._model.tokenizer.backend_tokenizer.to_str())
        except (OSError, ValueError, AttributeError) as error:
            raise ConfigError(f"cannot load {config.source}: {error}", "encoder.source") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # A user's "[SEP]" is text.
        self._opening, self._closing = self._special_ids()
        window = min(self._model.max_seq_length, _MAX_WINDOW)
        self._room = window - len(self._opening) - len(self._closing)
        self._identity = Identity(revision_of(config.source, config.revision), "float32")
        threads = config.cpu_threads or min(_DEFAULT_THREADS, len(os.sched_getaffinity(0)))
        self._thread = ThreadPoolExecutor(1, "encoder", torch.set_num_threads, (threads,))
        self._width = self._thread.submit(self._forward, self._windows_of([0])).result().shape[1]
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        if not texts:
            return Embeddings(np.zeros((0, self._width), "f4"), [], self._identity)
        if sum(map(len, texts)) < 1000:
            windows = self._tokenize(texts)
        else:
            windows = await asyncio.to_thread(self._tokenize, texts)
        tokens = np.bincount([i for i, _ in windows], [len(ids) for _, ids in windows])
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        job = _Job(deque(windows), np.zeros((len(texts), self._width), "f4"), background, done)
        self._jobs.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        await done
        vectors = job.sums / np.linalg.norm(job.sums, axis=1, keepdims=True)
        if not np.isfinite(vectors).all():
            raise EngineFault("the encoder returned no usable embedding")
        return Embeddings(vectors, tokens.astype(int).tolist(), self._identity)

    def _special_ids(self) -> tuple[list[int], list[int]]:
        encoding = self._tokenizer.encode("a")
        own = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]

    def _tokenize(self, texts: Sequence[str]) -> list[tuple[int, list[int]]]:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        windows = [(i, ids) for i, one in enumerate(encodings) for ids in self._windows_of(one.ids)]
        return sorted(windows, key=lambda window: len(window[1]))

    def _windows_of(self, ids: list[int]) -> list[list[int]]:
        """As few as hold the text, and equally long."""
        parts = np.array_split(np.array(ids, int), max(1, -(-len(ids) // self._room)))
        return [[*self._opening, *part.tolist(), *self._closing] for part in parts]

    async def _work(self) -> None:
        turn = 0
        while True:
            self._jobs = [job for job in self._jobs if not job.done.done()]
            if not self._jobs:
                return
            turn += 1
            batch = self._next_batch(prefer_background=turn % _BACKGROUND_TURN == 0)
            try:
                forward = self._thread.submit(self._embed, [ids for _, _, ids in batch])
                vectors = await asyncio.wrap_future(forward)
            except Exception as error:  # noqa: BLE001 (its callers get it)
                for job in (job for job, _, _ in batch if not job.done.done()):
                    job.done.set_exception(EngineFault(f"the encoder failed: {error}"))
                continue
            for (job, index, ids), vector in zip(batch, vectors, strict=True):
                job.sums[index] += len(ids) * vector
            for job in (job for job, _, _ in batch if not job.windows and not job.done.done()):
                job.done.set_result(None)

    def _next_batch(self, prefer_background: bool) -> list[tuple[_Job, int, list[int]]]:
        """The smallest jobs go first, so that a single decision never waits for a file's."""
        jobs = [job for job in self._jobs if job.background == prefer_background] or self._jobs
        batch: list[tuple[_Job, int, list[int]]] = []
        longest = 0
        for job in sorted(jobs, key=lambda job: len(job.windows)):
            while job.windows:
                longest = max(longest, len(job.windows[0][1]))
                if batch and longest * (len(batch) + 1) > _BATCH_TOKENS[self._device]:
                    return batch
                batch.append((job, *job.windows.popleft()))
        return batch

    def _embed(self, windows: list[list[int]]) -> NDArray[np.float32]:
        """In groups of like length, wherever padding would cost more than another pass."""
        groups: list[list[int]] = []
        for index in sorted(range(len(windows)), key=lambda index: len(windows[index])):
            last = groups[-1] if groups else []
            padding = (
                len(last) * (len(windows[index]) - len(windows[last[-1]])) if last else math.inf
            )
            if padding > _PASS_TOKENS[self._device]:
                groups.append([])
            groups[-1].append(index)
        vectors = np.empty((len(windows), self._width), "f4")
        for group in groups:
            vectors[group] = self._forward([windows[index] for index in group])
        return vectors

    @torch.inference_mode()
    def _forward(self, windows: list[list[int]]) -> NDArray[np.float32]:
        padding = {"padding_side": "right", "return_tensors": "pt", "verbose": False}
        padded = self._model.tokenizer.pad({"input_ids": windows}, **padding).to(self._device)
        return np.asarray(self._model(dict(padded))["sentence_embedding"].float().cpu())
