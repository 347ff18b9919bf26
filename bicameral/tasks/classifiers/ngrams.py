"""Character n-grams, weighted by TF-IDF. They see what a sentence encoder has no tokens for.

Routers compute them, and do not import scikit-learn. A change here changes stored versions.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

LONGEST = 5
MAX_CHARACTERS = 2000
"""Of a longer text, only the start is used."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Hashes = NDArray[np.uint32]


def count_ngrams(text: str) -> tuple[Hashes, NDArray[np.intp]]:
    """The sorted hashes of its n-grams, which may span words, and how often each occurs."""
    words = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold().split()
    codes = np.frombuffer(f" {' '.join(words)} ".encode("utf-32-le", "replace"), "<u4")
    hashes = codes * _MULTIPLIER
    found = [hashes[codes != ord(" ")]]
    for last in range(1, LONGEST):
        hashes = (hashes[:-1] + codes[last:]) * _MULTIPLIER
        found.append(hashes)
    return np.unique((np.concatenate(found) >> 32).astype("u4"), return_counts=True)


@dataclass(frozen=True)
class Vocabulary:
    hashes: Hashes
    """Sorted."""
    idf: NDArray[np.float32]

    @classmethod
    def of(cls, texts: Iterable[str], limit: int) -> Self:
        """The n-grams that occur in the most texts."""
        each = [count_ngrams(text)[0] for text in texts]
        hashes, counts = np.unique(np.concatenate(each), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:limit])
        return cls(hashes[kept], (1 + np.log((1 + len(each)) / (1 + counts[kept]))).astype("f4"))

    def vector(self, text: str) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The places and the values of a sparse vector.

        Unknown n-grams count in its length, so that a text's one known letter weighs little.
        """
        hashes, counts = count_ngrams(text)
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        known = self.hashes[places] == hashes
        values = (1 + np.log(counts)) * np.where(known, self.idf[places], self.idf.max())
        return places[known], (values[known] / np.linalg.norm(values)).astype("f4")

    def only_in(self, texts: Iterable[str]) -> NDArray[np.bool_]:
        """Which n-grams no text of the fit had but these. The rarest count as having had one."""
        had = 2 * np.exp(self.idf.max() - self.idf) - 1
        places = np.concatenate([self.vector(text)[0] for text in texts])
        return np.asarray(np.bincount(places, minlength=len(had)) > had - 0.5)

    def sketch(self, text: str, width: int) -> NDArray[np.float32]:
        """The vector hashed to an embedding's width, which roughly keeps its cosines.

        It is all zeros unless some letter or pictograph is known, and not only punctuation.
        """
        telling = (one for one in set(text) if one.isalpha() or unicodedata.category(one) == "So")
        if not len(self.vector(" ".join(sorted(telling)))[0]):
            return np.zeros(width, "f4")
        places, values = self.vector(text)
        cells, signs = np.divmod(self.hashes[places].astype(int), 2)
        return np.bincount(cells % width, values * (1 - 2 * signs), width).astype("f4")
