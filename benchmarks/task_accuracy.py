"""Tasks' accuracy on test rows, through a running server. docs/accuracy.md has the results."""

import csv
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.in_process import json_lines
from benchmarks.questions import SENTIMENT
from bicameral.client import Client, Decision, Version
from bicameral.client.asynchronous import Settings
from bicameral.client.transport import DEFAULT_URL
from bicameral.schemas.settings import Features
from bicameral.tasks.fitting.metrics import score

Rows = list[tuple[str, str]]

HINT3_NONE = "NO_NODES_DETECTED"
_STRATEGY = "Is the answer to the last question yes?"
_VADER_ROWS = 500


def hint3_rows(path: Path) -> Rows:
    with path.open(newline="", encoding="utf-8") as file:
        return [(row["sentence"], row["label"]) for row in csv.DictReader(file)]


def cases(data: Path, name: str) -> Iterator[tuple[str, Settings, Rows, Rows]]:
    """A title, the task's settings, its training rows and its test rows."""
    if name == "banking77":
        train = texts_by_intent(data / name / "train.csv")
        test = rows_of(texts_by_intent(data / name / "test.csv"), slice(None))
        settings = Settings(question=QUESTION, options=list(train))
        for each in (0, 5, 10, None):
            yield (
                f"{name}-{'all' if each is None else each}",
                settings,
                rows_of(train, slice(each)),
                test,
            )
    elif name == "hint3":
        live = [row for row in hint3_rows(data / name / "test.csv") if row[1] != HINT3_NONE]
        yield name, Settings(question=QUESTION), hint3_rows(data / name / "train.csv"), live
    elif name == "vader":
        rated, held = (
            [(row["text"], str(row["level"])) for row in json_lines(data / name / file)]
            for file in ("train.jsonl", "test.jsonl")
        )
        yield name, Settings(kind="score", question=SENTIMENT), rated[:_VADER_ROWS], held
    elif name == "strategyqa":
        rows = [
            ("\n".join([*row["facts"], row["question"]]), json.dumps(row["answer"]))
            for row in json_lines(data / name / "dev.jsonl")
        ]
        yield name, Settings(kind="noul", question=_STRATEGY), rows, []
    else:
        raise typer.BadParameter(f"there is no data set {name}")


def fitted(
    client: Client, name: str, settings: Settings, rows: Rows, features: Features
) -> Version:
    """A new task, live. It replaces any of that name."""
    if name in (task.name for task in client.tasks()):
        client.delete_task(name)
    client.put_task(name, **settings)
    if rows:
        client.add_rows(name, rows)
    return client.fit(name, features=features, promote=True)


def decisions(client: Client, name: str, rows: Sequence[tuple[str, object]]) -> list[Decision]:
    replies = client.decide_batch((text for text, _ in rows), task=name)
    for error in (reply for reply in replies if not isinstance(reply, Decision)):
        raise error
    return [reply for reply in replies if isinstance(reply, Decision)]


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    sets: Annotated[list[str], typer.Argument(help="banking77, hint3, vader or strategyqa.")],
    features: Features = "auto",
    url: str = DEFAULT_URL,
) -> None:
    with Client(url) as client:
        for title, settings, train, test in (case for one in sets for case in cases(data, one)):
            began = time.perf_counter()
            version = fitted(client, name := f"benchmark-{title}", settings, train, features)
            seconds, figures = time.perf_counter() - began, version.held_out or {}
            if test:
                replies = decisions(client, name, test)
                answers = np.array([replies[0].options.index(label) for _, label in test])
                figures = vars(score(np.array([one.probabilities for one in replies]), answers))
            shown = ("rows", "accuracy", "log_loss", "calibration_error")
            cells = ", ".join(f"{key} {figures[key]:.4g}" for key in shown)
            about = f"{version.method}, fitted in {seconds:.1f} s ({version.reason})"
            print(f"{title}: {cells}; {about}", flush=True)


if __name__ == "__main__":
    typer.run(main)
