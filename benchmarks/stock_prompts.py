"""A running server's accuracy on sets of ten Banking77 intents, without and with examples."""

import asyncio
import random
from pathlib import Path
from statistics import fmean
from typing import Any

import typer

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from bicameral.cli.options import DEFAULT_URL
from bicameral.client import AsyncClient

SETS, INTENTS, EXAMPLES, ROWS = 3, 10, 2, 5


async def accuracy(url: str, train: Path, fields: dict[str, Any], examples: int) -> float:
    texts, right = texts_by_intent(train), []
    async with AsyncClient(url, concurrency=16) as client:
        for seed in range(SETS):
            own = {
                intent: texts[intent] for intent in random.Random(seed).sample(list(texts), INTENTS)
            }
            shown = [{"state": a, "answer": b} for a, b in rows_of(own, slice(examples))]
            body = {"kind": "choice", "question": QUESTION, "options": list(own), "examples": shown}
            rows = rows_of(own, slice(EXAMPLES, EXAMPLES + ROWS))
            asks = (
                client.post("/v1/decide", {**body, **fields, "state": text}) for text, _ in rows
            )
            replies = await asyncio.gather(*asks)
            right += [
                reply["choice"] == intent for reply, (_, intent) in zip(replies, rows, strict=True)
            ]
    return fmean(right)


def main(
    train: Path, url: str = DEFAULT_URL, model: str | None = None, readout: str = "names"
) -> None:
    """TRAIN is Banking77's train.csv."""
    for examples in (0, EXAMPLES):
        found = asyncio.run(accuracy(url, train, {"model": model, "readout": readout}, examples))
        print(f"{examples} examples for each option: {found:.2f} of {SETS * INTENTS * ROWS} rows")


if __name__ == "__main__":
    typer.run(main)
