"""A sentence encoder, which batches its callers' texts and pools over the windows of long ones."""

import asyncio
import hashlib
import inspect
import math
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Transformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

from bicameral.backend.encoder_kernels import use_onednn
from bicameral.backend.encoder_tokens import WindowTokenizer
from bicameral.config.encoder import EncoderConfig
from bicameral.errors import ConfigError, EngineFault
from bicameral.model.identity import Identity, encoder_revision
from bicameral.tasks.embeddings import Embeddings

_DEFAULT_THREADS = 4
_MAX_WINDOW = 512
_STATIC_WINDOW = 1 << 20
"""Static embeddings have no limit, and their text is not split."""
_PROBE = "a"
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
                trust_remote_code=config.trust_remote_code,
                model_kwargs={"dtype": torch.float32},
            ).eval()
            prompt = self._model.prompts.get(self._model.default_prompt_name) or ""
            prompt = prompt if config.prompt is None else config.prompt
            self._is_static = isinstance(self._model[0], StaticEmbedding)
            self._tokenizer = self._window_tokenizer(prompt)
        except (OSError, ValueError, AttributeError, RuntimeError, ImportError) as error:
            raise ConfigError(f"cannot load {config.source}: {error}", "encoder.source") from None
        probe = self._tokenizer.tokenize([_PROBE])[0].windows
        self._prompt_features = self._checked_prompt(prompt, probe[0]) if prompt else {}
        self._check_weights(config.source, probe)
        if self._device == "cpu":
            use_onednn(self._model)
        settings = {"prompt": prompt, "truncate_dim": self._model.truncate_dim}
        settings["code"] = config.trust_remote_code and self._code_digests()
        applied = {name: value for name, value in settings.items() if value}
        revision = encoder_revision(config.source, config.revision, applied)
        self._identity = Identity(revision, "float32")
        threads = config.cpu_threads or min(_DEFAULT_THREADS, len(os.sched_getaffinity(0)))
        self._thread = ThreadPoolExecutor(1, "encoder", torch.set_num_threads, (threads,))
        self._width = self._thread.submit(self._forward, probe).result().shape[1]
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        """A unit vector for each text, or all zeros for one that the tokenizer cannot read."""
        if sum(map(len, texts)) < 1000:
            tokenized = self._tokenizer.tokenize(texts)
        else:
            tokenized = await asyncio.to_thread(self._tokenizer.tokenize, texts)
        windows = [
            (i, ids) for i, one in enumerate(tokenized) if one.readable for ids in one.windows
        ]
        windows.sort(key=lambda window: len(window[1]))
        sums = np.zeros((len(texts), self._width), "f4")
        if windows:
            done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._jobs.append(_Job(deque(windows), sums, background, done))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            await done
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        if not np.isfinite(lengths).all():
            raise EngineFault("the encoder returned no usable embedding")
        vectors = np.divide(sums, lengths, out=np.zeros_like(sums), where=lengths > 0)
        tokens = [sum(map(len, one.windows)) for one in tokenized]
        return Embeddings(vectors, tokens, self._identity)

    def _window_tokenizer(self, prompt: str) -> WindowTokenizer:
        own = self._model.tokenizer
        if self._is_static:
            # A Unigram model does not tell its unknown token, which is then taken for a known one.
            unknown = getattr(own.model, "unk_token", None)
            unknown_id = own.token_to_id(unknown) if unknown else None
            return WindowTokenizer(own, unknown_id, prompt, _STATIC_WINDOW, add_special=False)
        window = min(self._model.max_seq_length, _MAX_WINDOW)
        return WindowTokenizer(own.backend_tokenizer, own.unk_token_id, prompt, window)

    def _code_digests(self) -> list[str]:
        """Of the model's own code, which may come from another repository than its weights."""
        classes = {type(module) for module in self._model.modules()}
        own = (one for one in classes if one.__module__.startswith("transformers_modules."))
        files = {Path(inspect.getfile(one)).read_bytes() for one in own}
        return sorted(hashlib.sha256(code).hexdigest() for code in files)

    def _checked_prompt(self, prompt: str, probe_ids: list[int]) -> dict[str, int]:
        """What pooling needs to leave the prompt out. Raises if ours is not the library's."""
        features = self._model.preprocess([_PROBE], prompt=prompt)
        if features["input_ids"].flatten().tolist() != probe_ids:
            problem = "its prompt is not plain text ahead of the input, and is unsupported"
            raise ConfigError(problem, "encoder.source")
        return {"prompt_length": features.get("prompt_length", 0)}

    def _check_weights(self, source: str, probe: list[list[int]]) -> None:
        """Raises if an embedding depends on weights that the model's files do not have."""
        # transformers marks what it loaded, and gives the rest random values.
        missing = {
            name: weight
            for module in self._model.modules()
            if isinstance(module, Transformer)
            for name, weight in module.auto_model.named_parameters()
            if not getattr(weight, "_is_hf_initialized", False)
        }
        if not missing:
            return
        with torch.enable_grad():
            output = self._sentence_embeddings(probe).sum()
            gradients = torch.autograd.grad(output, list(missing.values()), allow_unused=True)
        if used := [name for name, one in zip(missing, gradients, strict=True) if one is not None]:
            raise ConfigError(
                f"{source} lacks {len(used)} of its model's weights, such as {used[0]}, which "
                "would be random; a model that has code of its own needs trust_remote_code: true",
                "encoder.source",
            )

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
        return np.asarray(self._sentence_embeddings(windows).float().cpu())

    def _sentence_embeddings(self, windows: list[list[int]]) -> torch.Tensor:
        if self._is_static:
            ids = torch.tensor([token for window in windows for token in window])
            offsets = torch.tensor([0, *map(len, windows[:-1])]).cumsum(0)
            inputs = {"input_ids": ids.to(self._device), "offsets": offsets.to(self._device)}
        else:
            padding = {"padding_side": "right", "return_tensors": "pt", "verbose": False}
            inputs = self._model.tokenizer.pad({"input_ids": windows}, **padding).to(self._device)
        output: torch.Tensor = self._model({**inputs, **self._prompt_features})[
            "sentence_embedding"
        ]
        return output[:, : self._model.truncate_dim]
