"""Questions of each kind for an adapter to learn from, with their right answers."""

import random
from pathlib import Path

from benchmarks.accuracy.data import LEVEL_QUESTION, banking77, levels
from benchmarks.banking77 import QUESTION
from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.types import Question

Labelled = list[tuple[Question, int]]

CHOICE_SLOTS = 16


def _choices(data: Path, sizes: list[int]) -> Labelled:
    """A question for each size, which is its number of options."""
    rows, draw, found = banking77(data, "train"), random.Random(0), []
    intents = sorted({intent for _, intent in rows})
    for (text, intent), size in zip(rows, sizes, strict=False):
        options = draw.sample([name for name in intents if name != intent], size - 1)
        options.insert(answer := draw.randrange(size), intent)
        found.append((Question("choice", QUESTION, tuple(options), (text,)), answer))
    return found


def training(data: Path) -> Labelled:
    draw = random.Random(0)
    # Most lists are short, since a list's cost is its length.
    rows = _choices(data, draw.choices([2, 3, 4, 4, 6, 8, 10, CHOICE_SLOTS], k=1600))
    for pair, answer in _choices(data, [2] * 400):
        asked = f'Is the customer\'s intent "{pair.options[1]}"?'
        rows.append((Question("noul", asked, FIXED_OPTIONS["noul"], pair.state), answer))
    for text, level in draw.sample(levels(data, "train"), 400):
        rows.append((Question("score", LEVEL_QUESTION, FIXED_OPTIONS["score"], (text,)), level))
    draw.shuffle(rows)
    return rows
