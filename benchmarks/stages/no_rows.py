"""Choices with no task, with the config's shortlist and without. It is for the starter config."""

import random
import re

import numpy as np

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.figures import ratio, share
from benchmarks.in_process import json_lines
from benchmarks.questions import intents
from benchmarks.stages.bench import Bench, limited
from benchmarks.stages.data import BBH_OPTIONS, BBH_QUESTION, VADER_QUESTION, bbh
from bicameral.cli.output import print_table
from bicameral.tasks.fitting.metrics import outcomes, reliability

Case = tuple[str, list[str], str, int]
"""A question, its options, the state and the answer."""

_AT_ONCE = 8
_SENTIMENTS = ["negative", "neutral", "positive"]
_SENTIMENT_OF_LEVEL = [0, 0, 1, 2, 2]
_OPTION_LINE = re.compile(r"^\([A-Z]\) (.*)", re.MULTILINE)


def _cases(bench: Bench) -> dict[str, list[Case]]:
    texts = texts_by_intent(bench.data / "banking77" / "test.csv")
    names, rated = list(texts), json_lines(bench.data / "vader" / "test.jsonl")
    puzzles = [(text, BBH_OPTIONS.index(letter)) for text, letter in bbh(bench.data, "test")]
    return {
        "Ten intents": [
            (QUESTION, list(question.options), str(question.state[0]), answer)
            for question, answer in intents(bench.data, "test", 300, sets=10)
        ],
        "All 77": [
            (QUESTION, names, t, names.index(label)) for t, label in rows_of(texts, slice(4))
        ],
        "VADER, in three classes": [
            (VADER_QUESTION, _SENTIMENTS, row["text"], _SENTIMENT_OF_LEVEL[row["level"]])
            for row in random.Random(0).sample(rated, 200)
        ],
        "BBH, with its options' texts": [
            (BBH_QUESTION, _OPTION_LINE.findall(text), text.partition("\nOptions:")[0], answer)
            for text, answer in puzzles
        ],
    }


async def run(bench: Bench) -> None:
    async def both(case: Case) -> list[list[float]]:
        body = {"kind": "choice", "question": case[0], "options": case[1], "state": case[2]}
        return [(await bench.decide(**body, shortlist=n))["probabilities"] for n in (0, None)]

    table = []
    for name, cases in _cases(bench).items():
        found, answers = await limited(_AT_ONCE, map(both, cases)), np.array([c[3] for c in cases])
        width, cells, hits = max(len(case[1]) for case in cases), [], []
        for side in zip(*found, strict=True):
            probabilities = np.array([np.pad(one, (0, width - len(one))) for one in side])
            bins = reliability(*outcomes(probabilities, answers))
            error = sum(one.rows * abs(one.confidence - one.accuracy) for one in bins) / len(cases)
            hits.append((probabilities.argmax(1) == answers).astype(int))
            cells += [share(hits[-1]), f"{error:.3f}"]
        table.append([name, str(len(cases)), *cells, ratio(hits[1] - hits[0])])
    sides = ["model alone", "calibration error", "with the shortlist", "calibration error"]
    print_table(["", "rows", *sides, "gain"], table)
