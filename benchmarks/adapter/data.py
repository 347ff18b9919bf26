"""Questions of each kind for an adapter to learn from, and others to test it on."""

import random
from pathlib import Path

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.questions import Labelled, Split, sentiment
from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.types import Question

CHOICE_SLOTS = 16
_UNSEEN_INTENTS = 20


def _intents(data: Path, split: Split) -> dict[str, list[str]]:
    """The two splits share no intent, so that the adapter must learn to read its options."""
    texts = texts_by_intent(data / "banking77" / f"{split}.csv")
    unseen = random.Random(0).sample(list(texts), _UNSEEN_INTENTS)
    return {name: own for name, own in texts.items() if (name in unseen) == (split == "test")}


def choices(data: Path, split: Split, sizes: list[int]) -> Labelled:
    """A question for each size, which is its number of options."""
    texts, draw, found = _intents(data, split), random.Random(0), []
    for (text, intent), size in zip(rows_of(texts, slice(None)), sizes, strict=False):
        options = draw.sample([name for name in texts if name != intent], size - 1)
        options.insert(answer := draw.randrange(size), intent)
        found.append((Question("choice", QUESTION, tuple(options), (text,)), answer))
    return found


def yes_or_no(data: Path, split: Split, rows: int) -> Labelled:
    found = []
    for pair, answer in choices(data, split, [2] * rows):
        asked = f'Is the customer\'s intent "{pair.options[1]}"?'
        found.append((Question("noul", asked, FIXED_OPTIONS["noul"], pair.state), answer))
    return found


def training(data: Path) -> Labelled:
    # Most lists are short, since a list's cost is its length.
    sizes = random.Random(0).choices([2, 3, 4, 4, 6, 8, 10, CHOICE_SLOTS], k=1600)
    rows = choices(data, "train", sizes) + yes_or_no(data, "train", 400)
    rows += sentiment(data, "train", 400)
    random.Random(0).shuffle(rows)
    return rows


def testing(data: Path) -> dict[str, Labelled]:
    return {
        "Ten unseen intents": choices(data, "test", [10] * 200),
        "Yes or no, on unseen intents": yes_or_no(data, "test", 200),
        "Sentiment, from 0 to 4": sentiment(data, "test", 200),
    }


def long_choices(data: Path) -> Labelled:
    """They have more options than the adapter has slots."""
    return choices(data, "test", [_UNSEEN_INTENTS] * 20)
