"""Compares wordings of the stock prompt. docs/accuracy.md has the results.

`choose` tries candidates on training rows, and `report` gives the versions' figures on test rows.
Every read is kept in a journal, so a run goes on where it was interrupted.
"""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import typer

from benchmarks.in_process import Journal, first_model
from benchmarks.questions import Labelled, Split, intents, sentiment, yes_or_no
from bicameral.cli.output import print_table
from bicameral.config.serve_config import DEFAULT_CONFIG
from bicameral.decision.fan_out import fan_out
from bicameral.decision.prompts import PROMPTS, StockPrompt
from bicameral.decision.reader import Generated, Generation, Logprobs, Read, Reader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import System1Result, Usage
from bicameral.model.spec import ModelSpec
from bicameral.tasks.fitting.metrics import Floats, order_bias, score

CHANGES: dict[str, dict[str, Any]] = {
    "instruction": {
        "instructions": {
            "letter": "Answer the question about the text with the letter of the best option.",
            "name": "Answer the question about the text with the best of the options.",
            "noul": "Use the text to answer the question with Yes or No.",
            "score": "Answer the question about the text with one number.",
        }
    },
    "compare": {"instructions": PROMPTS[2, "chat"].instructions},
    "repeat": {"repeat_below": dict.fromkeys(("choice", "noul"), 10_000)},
    "cue": {"cues": PROMPTS[2, "chat"].cues},
    "short": {"state_first_below": dict.fromkeys(("choice", "noul"), 160)},
    "solved": {"solves_letters_below": PROMPTS[2, "chat"].solves_letters_below},
    "sorted": {"sorts_names": True},
}
_SINGLY = ["none", *CHANGES, "instruction+repeat+cue"]
_STRIDE = 3
"""One row in this many is also asked with its options reversed."""

Data = Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")]
Rows = Annotated[tuple[int, int, int], typer.Option(help="Of intents, sentiment and yes/no.")]
app = typer.Typer()


class JournalReader:
    def __init__(self, reader: Reader, spec: ModelSpec, journal: Journal) -> None:
        self._reader, self._identity, self._journal = reader, spec.identity, journal

    async def read(self, read: Read) -> Logprobs:
        key = hashlib.sha256(repr((self._identity, read.prompt.ids)).encode()).hexdigest()
        if not all(str(label) in self._journal.get(key, {}) for label in read.labels):
            values = (await self._reader.read(read)).values
            new = dict(zip(map(str, read.labels), values, strict=True))
            self._journal[key] = self._journal.get(key, {}) | new
        return Logprobs([self._journal[key][str(label)] for label in read.labels], Usage())

    async def generate(self, generation: Generation) -> Generated:
        return await self._reader.generate(generation)


async def _answers(scorer: Scorer, reader: Reader, rows: Labelled) -> list[System1Result]:
    found = []
    for _, group in groupby((question for question, _ in rows), lambda one: one.options):
        first, *rest = group  # The first goes alone, to put the shared prefix in the cache.
        found += [await scorer.decide(reader, first)]
        found += await fan_out(scorer.decide(reader, question) for question in rest)
    return found


async def _reversed(scorer: Scorer, reader: Reader, rows: Labelled, found: Floats) -> str:
    turned = [(replace(one, options=one.options[::-1]), 0) for one, _ in rows]
    other = [one.probabilities[::-1] for one in await _answers(scorer, reader, turned)]
    return "; reversed {:.3f} / {:.3f}".format(*order_bias(found, np.array(other)))


async def _compare(
    data: Path,
    config: Path,
    journal: Path,
    split: Split,
    sizes: tuple[int, ...],
    candidates: Mapping[str, StockPrompt] | None,
    intent_sets: int = 3,
) -> None:
    kinds: dict[str, Callable[[Path, Split, int], Labelled]] = {
        "intents": partial(intents, sets=intent_sets),
        "sentiment": sentiment,
        "yes/no": yes_or_no,
    }
    sets = {
        name: load(data, split, n)
        for (name, load), n in zip(kinds.items(), sizes, strict=True)
        if n
    }
    table = []
    async with first_model(config) as (model, spec, engine):
        reader = JournalReader(engine, spec, Journal(journal))
        versions = {
            f"version {n}": one for (n, form), one in PROMPTS.items() if form == model.decide.prompt
        }
        for name, wording in (candidates or versions).items():
            # A Scorer looks its wording up once, as it is made.
            with patch.dict(PROMPTS, {(spec.prompt_version, model.decide.prompt): wording}):
                scorer = Scorer(model, spec)
            cells, losses = [name], []
            for rows in sets.values():
                results = await _answers(scorer, reader, rows)
                found = np.array([one.probabilities for one in results])
                figures = score(found, np.array([answer for _, answer in rows]))
                mass = np.median([one.label_mass or 0 for one in results])
                cells.append(f"{figures.accuracy:.3f} / {figures.log_loss:.3f} / {mass:.2f}")
                losses.append(figures.log_loss)
                if not candidates and rows[0][0].kind == "choice":
                    cells[-1] += await _reversed(scorer, reader, rows[::_STRIDE], found[::_STRIDE])
            table.append([*cells, f"{np.mean(losses):.3f}"])
            print(*table[-1], sep=" | ", flush=True)
    print("Accuracy / log-loss / median label mass; reversed: choices changed / mean shift")
    print_table(["", *sets, "mean log-loss"], table)


def _candidate(name: str) -> StockPrompt:
    changes = [CHANGES[one] for one in name.split("+") if one != "none"]
    return StockPrompt(**{key: value for change in changes for key, value in change.items()})


@app.command()
def choose(
    data: Data,
    journal: Path,
    candidates: Annotated[
        list[str] | None, typer.Argument(help=f"Each joins with + some of: {', '.join(CHANGES)}.")
    ] = None,
    config: Path = DEFAULT_CONFIG,
    rows: Rows = (30, 16, 16),
    sets: Annotated[int, typer.Option(help="Of ten intents each.")] = 3,
) -> None:
    """Changes to version 1, on training rows."""
    wordings = {name: _candidate(name) for name in candidates or _SINGLY}
    asyncio.run(_compare(data, config, journal, "train", rows, wordings, sets))


@app.command()
def report(
    data: Data, journal: Path, config: Path = DEFAULT_CONFIG, rows: Rows = (150, 40, 40)
) -> None:
    """Each version, on test rows."""
    asyncio.run(_compare(data, config, journal, "test", rows, None))


if __name__ == "__main__":
    app()
