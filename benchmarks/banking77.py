"""Seeded samples of Banking77, whose train.csv and test.csv have `text` and `category`."""

import csv
import random
from collections import defaultdict
from pathlib import Path

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What is the customer's intent?"


def texts_by_intent(path: Path, seed: int = 0) -> dict[str, list[str]]:
    """In a shuffled order that is always the same, so that a smaller sample is part of a larger."""
    found = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            found[row["category"].replace("_", " ")].append(row["text"].strip())
    for texts in found.values():
        random.Random(seed).shuffle(texts)
    return dict(sorted(found.items()))


def rows_of(texts: dict[str, list[str]], part: slice) -> list[tuple[str, str]]:
    rows = [(text, intent) for intent, own in texts.items() for text in own[part]]
    random.Random(0).shuffle(rows)
    return rows


_DATA = Path(__file__).parent / "data"
TRAIN, TEST = (rows_of(texts_by_intent(_DATA / n), slice(None)) for n in ("train.csv", "test.csv"))
"""The sample that the repository has: 10 and 5 rows for each intent."""
