"""A task against a script, with the same rows and unlabelled texts."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import data as sets
from benchmarks.accuracy import script
from benchmarks.accuracy.bench import Bench, Json
from benchmarks.accuracy.data import Rows
from benchmarks.accuracy.figures import calibration_error, gain, section, share
from benchmarks.banking77 import QUESTION
from benchmarks.pages import table
from bicameral.tasks.fitting.metrics import Floats

_LEVEL_ROWS = 500


@dataclass(frozen=True)
class Case:
    title: str
    settings: Json
    rows: Rows
    test: Rows
    pool: Sequence[str] = ()
    features: str = "encoder"


def _banking77(data: Path) -> Iterator[Case]:
    test = sets.banking77(data, "test")
    asked = dict(test)
    settings = {"question": QUESTION, "options": sorted(set(asked.values()))}
    for title, each in {"names alone": 0, "5 rows each": 5, "10 rows each": 10}.items():
        rows, rest = (sets.banking77(data, "train", s) for s in (slice(each), slice(each, None)))
        pool = [text for text, _ in rest if text not in asked]
        yield Case(f"Banking77, {title}", settings, rows, test)
        yield Case("With a pool", settings, rows, test, pool)
    yield Case("With a pool and two encoders", settings | {"encoder": "both"}, rows, test, pool)
    yield Case("Banking77, all rows", settings, sets.banking77(data, "train"), test)


def _cases(data: Path) -> Iterator[Case]:
    yield from _banking77(data)
    settings: Json = {"question": QUESTION}
    live = [row for row in sets.hint3(data, "test") if row[1] != sets.HINT3_NONE]
    yield Case("HINT3", settings, sets.hint3(data, "train"), live)
    for language, code in {"German": "de", "Japanese": "ja"}.items():
        rows, test = (sets.csv_rows(data / f"xsid/{code}-{s}.csv") for s in ("train", "test"))
        yield Case(f"xSID, {language}", settings, rows, test)
    options = list(json.loads((data / "nlupp/descriptions.json").read_bytes()))
    rows, test = (
        [(row["text"], row["labels"]) for row in sets.json_lines(data / f"nlupp/{split}.jsonl")]
        for split in ("train", "test")
    )
    yield Case("NLU++", settings | {"kind": "multilabel", "options": options}, rows, test)
    rows, test = ([(a, str(b)) for a, b in sets.levels(data, s)] for s in ("train", "test"))
    settings = {"kind": "score", "question": sets.LEVEL_QUESTION}
    yield Case("VADER, five levels", settings, rows[:_LEVEL_ROWS], test, features="auto")


def _outcomes(probabilities: Floats, options: list[str], test: Rows) -> tuple[Any, Any]:
    """Each answer's probability, and whether it is right. A set must be right as a whole."""
    if isinstance(test[0][1], list):
        truth = np.array([[option in labels for option in options] for _, labels in test])
        confidence = np.maximum(probabilities, 1 - probabilities).prod(1)
        return confidence, ((probabilities > 0.5) == truth).all(1)
    chosen = np.array(options)[probabilities.argmax(1)]
    return probabilities.max(1), chosen == [label for _, label in test]


async def _measured(bench: Bench, name: str, case: Case) -> list[str]:
    version = await bench.fitted(name, case.settings, case.rows, case.pool, features=case.features)
    replies = await bench.decisions(name, case.test)
    options = replies[0].options
    ours = _outcomes(np.array([one.probabilities for one in replies]), options, case.test)
    title = case.title + (f" (`auto` chose `{version.method}`)" if case.features == "auto" else "")
    cells = [title, f"{len(case.rows):,}; {len(case.test):,}", share(ours[1], 3)]
    if not case.rows or "encoder" in case.settings:
        return [*cells, "", "", calibration_error(*ours)]
    asked = [text for text, _ in case.test]
    found = await asyncio.to_thread(script.predict, case.rows, case.pool, options, asked)
    theirs = _outcomes(found, options, case.test)
    errors = f"{calibration_error(*ours)}; {calibration_error(*theirs)}"
    return [*cells, f"{theirs[1].mean():.3f}", gain(ours[1], theirs[1], 3), errors]


async def tasks(bench: Bench) -> str:
    rows = [
        await bench.once(["case", n, case.title], partial(_measured, bench, f"case-{n}", case))
        for n, case in enumerate(_cases(bench.data))
    ]
    header = ["", "Rows: training; test", "Task", "Script", "Gain", "Calibration error of each"]
    return section("tasks", table=table(header, rows))
