"""A task's test accuracy on all 77 intents, over the number of training rows for each.

Each row's features are taken once, from the engine that `bicameral fit` uses.
"""

import asyncio
import csv
from pathlib import Path

import numpy as np
import typer

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from bicameral.config.environment import set_local_environment
from bicameral.config.server import parse_config
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.tasks.classifiers.head import classifier_prompt
from bicameral.tasks.fitting.linear_classifier import fit_classifier
from bicameral.tasks.fitting.metrics import Floats, score

SIZES = (3, 5, 10, 20, 30, 40, 80, None)
_BATCH = 64
app = typer.Typer()


async def features_of(texts: list[str], source: str, dtype: str) -> dict[str, Floats]:
    from bicameral.backend.engine import VllmEngine

    config = parse_config({"models": [{"source": source, "engine": {"dtype": dtype}}]})
    engine = VllmEngine(config.models[0], config.media)
    assert engine.spec is not None
    tokenizer = PromptTokenizer(engine.spec)
    found: list[Floats] = []
    await engine.start()
    engine.reader.dedicate_to_fitting()
    try:
        for start in range(0, len(texts), _BATCH):
            prompts = (
                classifier_prompt(tokenizer, QUESTION, (text,))
                for text in texts[start : start + _BATCH]
            )
            found += map(
                np.array, await asyncio.gather(*(engine.reader.features(*p) for p in prompts))
            )
    finally:
        await engine.stop()
    return dict(zip(texts, found, strict=True))


@app.command()
def curve(
    data: Path, source: str = "HuggingFaceTB/SmolLM2-360M-Instruct", dtype: str = "float32"
) -> None:
    """DATA is the folder with Banking77's train.csv and test.csv."""
    set_local_environment()
    train = texts_by_intent(data / "train.csv")
    test = rows_of(texts_by_intent(data / "test.csv"), slice(None))
    texts = sorted({text for text, _ in [*rows_of(train, slice(None)), *test]})
    features = asyncio.run(features_of(texts, source, dtype))
    index = {intent: number for number, intent in enumerate(train)}
    test_features = np.stack([features[text] for text, _ in test])
    for size in SIZES:
        rows = sorted(set(rows_of(train, slice(size))))
        answers = np.array([index[intent] for _, intent in rows])
        fitted = fit_classifier(np.stack([features[text] for text, _ in rows]), answers, len(index))
        found = score(fitted.probabilities(test_features), np.array([index[i] for _, i in test]))
        print(
            f"{size or 'all'} for each, {len(rows)} rows: accuracy {found.accuracy:.3f}, "
            f"calibration error {found.calibration_error:.3f}",
            flush=True,
        )


@app.command()
def sample(file: Path, out: Path, each: int | None = None) -> None:
    """Write the curve's rows of FILE for one size, for `bicameral fit` and `bicameral eval`."""
    with out.open("w", newline="", encoding="utf-8") as written:
        csv.writer(written).writerows(
            [("text", "label"), *rows_of(texts_by_intent(file), slice(each))]
        )


if __name__ == "__main__":
    app()
