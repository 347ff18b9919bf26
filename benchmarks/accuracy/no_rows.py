"""A model's answers to questions that no task asks."""

import json
import random
from pathlib import Path
from typing import Any

from benchmarks.accuracy import data as sets
from benchmarks.accuracy.bench import Bench, Json, limited, right
from benchmarks.accuracy.data import Rows
from benchmarks.accuracy.figures import calibration_error, section, share
from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.pages import table

_AT_ONCE = 8
_INTENT_SETS, _INTENTS, _EACH = 3, 10, 5
_SENTIMENT_ROWS, _FACT_ROWS = 100, 60
_SENTIMENTS = ["negative", "negative", "neutral", "positive", "positive"]
_ORDERED = "Banking77, ten intents"

Asked = list[tuple[Json, str]]
"""Requests, each with its right answer."""


def _choices(question: str, options: list[str], rows: Rows) -> Asked:
    shared = {"kind": "choice", "question": question, "options": options}
    return [(shared | {"state": text}, label) for text, label in rows]


def _questions(data: Path) -> dict[str, Asked]:
    texts, intents = texts_by_intent(data / "banking77/test.csv"), []
    for seed in range(_INTENT_SETS):
        names = random.Random(seed).sample(list(texts), _INTENTS)
        intents += _choices(QUESTION, names, rows_of({n: texts[n] for n in names}, slice(_EACH)))
    rated = random.Random(0).sample(sets.levels(data, "test"), _SENTIMENT_ROWS)
    rows = [(text, _SENTIMENTS[level]) for text, level in rated]
    # The prompts' wording was chosen on this file's even rows.
    facts = sets.json_lines(data / "strategyqa/dev.jsonl")[1::2][:_FACT_ROWS]
    return {
        _ORDERED: intents,
        "VADER, three classes": _choices(sets.VADER_QUESTION, sorted(set(_SENTIMENTS)), rows),
        "StrategyQA, yes or no": [
            (
                {"kind": "noul", "question": row["question"], "state": "\n".join(row["facts"])},
                json.dumps(row["answer"]),
            )
            for row in facts
        ],
    }


async def _replies(bench: Bench, asked: Asked, **settings: Any) -> list[Json]:
    return await limited(_AT_ONCE, (bench.decide(**body | settings) for body, _ in asked))


async def _row(bench: Bench, title: str, **settings: Any) -> list[str]:
    cells = [title]
    for asked in _questions(bench.data).values():
        replies = await _replies(bench, asked, **settings)
        hits = right(replies, [("", answer) for _, answer in asked])
        confidence = [max(reply["probabilities"]) for reply in replies]
        cells.append(f"{share(hits)}, {calibration_error(confidence, hits)}")
    return cells


async def no_rows(bench: Bench) -> str:
    header = ["", *(f"{name} ({len(own)})" for name, own in _questions(bench.data).items())]
    rows = [
        await _row(bench, "The starter config"),
        await _row(bench, "Without its shortlist", shortlist=0),
    ]
    return section("no_rows", table=table(header, rows))


async def larger_model(bench: Bench) -> str:
    """It goes on with the table of `no_rows`."""
    row, asked = await _row(bench, "SmolLM3-3B"), _questions(bench.data)[_ORDERED]
    turned = [(body | {"options": body["options"][::-1]}, answer) for body, answer in asked]
    given, other = [await _replies(bench, one, strategy="single") for one in (asked, turned)]
    return section(
        "larger_model",
        row=" | ".join(row),
        single=share(right(given, [("", answer) for _, answer in asked])),
        changed=share([a["choice"] != b["choice"] for a, b in zip(given, other, strict=True)]),
    )
