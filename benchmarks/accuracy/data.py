"""The public data sets, as rows of a text and its label. Each sample is seeded."""

import csv
import json
import random
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.banking77 import rows_of, texts_by_intent

Rows = list[tuple[str, Any]]

BBH_QUESTION = "Which option is right?"
BBH_OPTIONS = list("ABCDEF")
HINT3_NONE = "NO_NODES_DETECTED"
LEVEL_QUESTION = "How positive is the text, from 0 (very negative) to 4 (very positive)?"
VADER_QUESTION = "What is the sentiment of the text?"
_BBH_PARTS = ("fit", "certify", "test")
_BBH_ROWS = 80
_VADER_CERTIFY_ROWS = 400


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def csv_rows(path: Path, text: str = "text", label: str = "label") -> Rows:
    with path.open(newline="", encoding="utf-8") as file:
        return [(row[text], row[label]) for row in csv.DictReader(file)]


def banking77(data: Path, split: str, each: slice = slice(None)) -> Rows:
    """`each` says which of every intent's rows."""
    return rows_of(texts_by_intent(data / "banking77" / f"{split}.csv"), each)


def hint3(data: Path, split: str) -> Rows:
    return csv_rows(data / "hint3" / f"{split}.csv", "sentence")


def anger(data: Path, split: str) -> Rows:
    rows = csv_rows(data / "goemotions" / f"{split}.csv", label="anger")
    return [(text, json.dumps(label == "yes")) for text, label in rows]


def bbh(data: Path, part: str) -> Rows:
    """80 questions, from the three tasks in turn. Each text lists its own lettered options."""
    by_task = []
    for path in sorted((data / "bbh").glob("*.json")):
        examples = json.loads(path.read_bytes())["examples"]
        rows = list({one["input"]: one["target"].strip("()") for one in examples}.items())
        random.Random(0).shuffle(rows)
        by_task.append(rows)
    start = _BBH_PARTS.index(part) * _BBH_ROWS
    return list(chain.from_iterable(zip(*by_task, strict=False)))[start : start + _BBH_ROWS]


def levels(data: Path, split: str) -> Rows:
    """VADER's texts, rated from 0 to 4."""
    return [(row["text"], row["level"]) for row in json_lines(data / "vader" / f"{split}.jsonl")]


def sentiment(data: Path, part: str) -> Rows:
    """Those that are not neutral. The training file is split into `fit` and `certify`."""
    rated = levels(data, "test" if part == "test" else "train")
    rows = [(text, "positive" if level > 2 else "negative") for text, level in rated if level != 2]
    random.Random(0).shuffle(rows)
    parts = {"test": rows, "certify": rows[:_VADER_CERTIFY_ROWS], "fit": rows[_VADER_CERTIFY_ROWS:]}
    return parts[part]
