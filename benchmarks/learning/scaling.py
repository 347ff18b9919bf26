"""How a fit's time and memory grow with its pool, on made-up embeddings."""

import asyncio
import time
import tracemalloc
from collections.abc import Sequence
from typing import Any

import numpy as np

from bicameral.config.server import parse_config
from bicameral.data.labelled_rows import LabelledRow
from bicameral.model.identity import Identity
from bicameral.tasks.embeddings import Embeddings
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet

_OPTIONS, _WIDTH, _ROWS = 77, 384, 770
_SIZES = (5000, 50_000)


class _Clusters:
    """A text is a number, and its cluster is not told by its digits."""

    def __init__(self) -> None:
        draw, count = np.random.default_rng(0), _ROWS + max(_SIZES) + _OPTIONS
        self.answers = np.concatenate([np.arange(_OPTIONS), draw.integers(_OPTIONS, size=count)])
        latent = draw.normal(size=(_OPTIONS, 32))[self.answers]
        vectors = (latent + draw.normal(size=latent.shape)) @ draw.normal(size=(32, _WIDTH))
        self._vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4")

    async def encoder(self, source: str) -> "_Clusters":
        return self

    async def language_model(self, name: str) -> Any:
        raise NotImplementedError

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        return Embeddings(self._vectors[list(map(int, texts))], [1] * len(texts), Identity())


def main() -> None:
    clusters, config = _Clusters(), parse_config({"encoder": {"source": "clusters"}})
    options, first = tuple(map(str, range(_OPTIONS))), _OPTIONS + _ROWS
    rows = [LabelledRow("", str(i), int(clusters.answers[i])) for i in range(_OPTIONS, first)]
    for size in _SIZES:
        data = TrainingSet(
            "choice", "?", options, rows, pool=[*map(str, range(first, first + size))]
        )
        tracemalloc.start()
        began = time.perf_counter()
        asyncio.run(fit_task(data, "encoder", Resources(config, None, clusters)))
        seconds, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"A pool of {size}: {seconds:.1f} s, and at most {peak / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
