"""The benchmark's rows, in parts that share none."""

import json
import random
from itertools import chain
from pathlib import Path

from benchmarks.in_process import json_lines

Rows = list[tuple[str, str]]

BBH_QUESTION = "Which option is right?"
BBH_OPTIONS = list("ABCDEF")
VADER_QUESTION = "What is the sentiment of the text?"
_BBH_PARTS = ("fit", "certify", "test", "choose")
_BBH_ROWS = 80
_VADER_CERTIFY_ROWS = 400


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


def vader(data: Path, part: str) -> Rows:
    """The rows that are not neutral. The training file is split into `fit` and `certify`."""
    rated = json_lines(data / "vader" / ("test.jsonl" if part == "test" else "train.jsonl"))
    rows = [
        (row["text"], "positive" if row["level"] > 2 else "negative")
        for row in rated
        if row["level"] != 2
    ]
    random.Random(0).shuffle(rows)
    parts = {"test": rows, "certify": rows[:_VADER_CERTIFY_ROWS], "fit": rows[_VADER_CERTIFY_ROWS:]}
    return parts[part]
