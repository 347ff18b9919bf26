"""The data sets, as the rows, the pool and the test rows that a task and the script both get."""

import csv
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.in_process import json_lines
from benchmarks.stages.data import VADER_QUESTION, vader
from benchmarks.task_accuracy import HINT3_NONE, hint3_rows
from bicameral.client.asynchronous import Settings

DRAWS = 3
Rows = list[tuple[str, Any]]


@dataclass(frozen=True)
class Case:
    title: str
    """The draws of one case have the same."""
    settings: Settings
    rows: Rows
    test: Rows
    pool: list[str] = field(default_factory=list)
    fit: dict[str, Any] = field(default_factory=dict)
    certifies: bool = False


def banking77(data: Path, sizes: tuple[int, ...], encoder: str | None = None) -> Iterator[Case]:
    test = rows_of(texts_by_intent(data / "banking77/test.csv"), slice(None))
    asked = {text for text, _ in test}
    for each in sizes:
        for seed in range(DRAWS if each else 1):
            train = texts_by_intent(data / "banking77/train.csv", seed)
            settings = Settings(question=QUESTION, options=list(train), encoder=encoder)
            pool = [text for text, _ in rows_of(train, slice(each, None)) if text not in asked]
            title = f"Banking77, {each} each and the pool{f', {encoder}' if encoder else ''}"
            yield Case(title, settings, rows_of(train, slice(each)), test, pool, {}, each == 10)


def hint3(data: Path) -> Iterator[Case]:
    """Both cases of a draw are tested on the half that is not the pool."""
    rows, live = (hint3_rows(data / "hint3" / f"{part}.csv") for part in ("train", "test"))
    settings = Settings(question=QUESTION, none_label=HINT3_NONE)
    yield Case("HINT3, all live rows", settings, rows, live)
    for seed in range(DRAWS):
        shuffled = random.Random(seed).sample(live, len(live))
        test = shuffled[::2]
        pool = [text for text, _ in shuffled[1::2] if text not in dict(test)]
        yield Case("HINT3, half of them", settings, rows, test)
        yield Case("HINT3, with the other half as the pool", settings, rows, test, pool)


def nlupp(data: Path) -> Iterator[Case]:
    train, test = (json_lines(data / "nlupp" / f"{part}.jsonl") for part in ("train", "test"))
    options = list(json.loads((data / "nlupp/descriptions.json").read_text(encoding="utf-8")))
    settings = Settings(kind="multilabel", question=QUESTION, options=options)
    for folds in (2, 18):
        rows = [(row["text"], row["labels"]) for row in train if row["fold"] < folds]
        yield Case(
            f"NLU++, {folds} folds", settings, rows, [(r["text"], r["labels"]) for r in test]
        )


def xsid(data: Path) -> Iterator[Case]:
    def rows(name: str) -> Rows:
        with (data / "xsid" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return [(row["text"], row["label"]) for row in csv.DictReader(file)]

    for language, code in {"German": "de", "Japanese": "ja"}.items():
        parts = rows(f"{code}-train"), rows(f"{code}-test")
        yield Case(f"xSID, {language}", Settings(question=QUESTION), *parts)


def teacher(data: Path) -> Iterator[Case]:
    """It needs a server with a language model."""
    train, test = vader(data, "fit") + vader(data, "certify"), vader(data, "test")
    settings = Settings(question=VADER_QUESTION, options=["negative", "positive"])
    pool = [text for text, _ in train if text not in dict(test)]
    yield Case("VADER, no rows and a teacher", settings, [], test, pool, {"teacher": {}})


CASES: dict[str, Callable[[Path], Iterator[Case]]] = {
    "banking77": partial(banking77, sizes=(10, 5, 0)),
    "both-encoders": partial(banking77, sizes=(10,), encoder="both"),
    "hint3": hint3,
    "nlupp": nlupp,
    "xsid": xsid,
    "teacher": teacher,
}
