"""Seeded samples of public data, as questions of each kind with their right answers."""

import random
from pathlib import Path
from typing import Literal

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.in_process import json_lines
from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.types import Question

Split = Literal["train", "test"]
Labelled = list[tuple[Question, int]]

SENTIMENT = "How positive is the text, from 0 (very negative) to 4 (very positive)?"
_TEST_SETS, _INTENTS = 3, 10


def intents(data: Path, split: Split, rows: int, sets: int = _TEST_SETS) -> Labelled:
    """Sets of ten Banking77 intents. The two splits have different sets."""
    texts = texts_by_intent(data / "banking77" / f"{split}.csv")
    found = []
    first = 0 if split == "test" else _TEST_SETS
    for seed in range(first, first + sets):
        names = tuple(random.Random(seed).sample(list(texts), _INTENTS))
        own = rows_of({name: texts[name] for name in names}, slice(rows // sets // _INTENTS))
        found += [(Question("choice", QUESTION, names, (a,)), names.index(b)) for a, b in own]
    return found


def sentiment(data: Path, split: Split, rows: int) -> Labelled:
    rated = json_lines(data / "vader" / f"{split}.jsonl")
    random.Random(0).shuffle(rated)
    return [
        (Question("score", SENTIMENT, FIXED_OPTIONS["score"], (row["text"],)), row["level"])
        for row in rated[:rows]
    ]


def yes_or_no(data: Path, split: Split, rows: int) -> Labelled:
    """StrategyQA has one file, so its even rows are for training and its odd ones for testing."""
    half = json_lines(data / "strategyqa" / "dev.jsonl")[split == "test" :: 2]
    random.Random(0).shuffle(half)
    return [
        (
            Question("noul", row["question"], FIXED_OPTIONS["noul"], ("\n".join(row["facts"]),)),
            int(row["answer"]),
        )
        for row in half[:rows]
    ]
