"""Another encoder's accuracy on Banking77, with ten rows for each intent. It needs no server."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from bicameral.backend.local_models import LocalModels
from bicameral.config.server import parse_config
from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.decision.probability import first_maximum
from bicameral.tasks.fitting.background import predict_all
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet


async def accuracy(data: Path, source: str, threads: int | None) -> float:
    train = texts_by_intent(data / "train.csv")
    test, options = rows_of(texts_by_intent(data / "test.csv"), slice(None)), tuple(train)
    rows = (
        LabelledRow("", text, options.index(label)) for text, label in rows_of(train, slice(10))
    )
    encoder = {"source": source, "cpu_threads": threads}
    config = parse_config({"encoder": encoder})
    resources = Resources(config, None, LocalModels(config, AsyncExitStack()))
    version = await fit_task(
        TrainingSet("choice", QUESTION, options, distinct_rows(rows)), "encoder", resources
    )
    results = await predict_all(version, [text for text, _ in test], resources)
    choices = (options[first_maximum(result.probabilities)] for result in results)
    return fmean(choice == label for choice, (_, label) in zip(choices, test, strict=True))


def main(data: Path, source: str, threads: int | None = None) -> None:
    """DATA is the folder with Banking77's train.csv and test.csv."""
    print(f"{source}: accuracy {asyncio.run(accuracy(data, source, threads)):.4f}")


if __name__ == "__main__":
    typer.run(main)
