"""How well a task finds its wrong labels and its missing ones, on Banking77, through HTTP."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from bicameral.cli.options import DEFAULT_URL, Url
from bicameral.client import Client

_TASK, _DRAWS, _EACH = "benchmark-data", 5, 10
_CHANGED, _WITHHELD = 77, 3


@contextmanager
def _task(client: Client, rows: list[tuple[str, str]]) -> Iterator[None]:
    client.put_task(_TASK, question=QUESTION)
    try:
        client.add_rows(_TASK, rows, skip_bad_rows=True)
        yield
    finally:
        client.delete_task(_TASK)


def suspects(client: Client, file: Path, seed: int) -> float:
    """The share of the first suspects whose labels were changed."""
    texts, draw = texts_by_intent(file, seed), random.Random(seed)
    rows = dict(rows_of(texts, slice(_EACH)))
    changed = draw.sample(sorted(rows), _CHANGED)
    for text in changed:
        rows[text] = draw.choice([intent for intent in texts if intent != rows[text]])
    with _task(client, list(rows.items())):
        client.fit(_TASK, features="encoder")
        return sum(row.state in changed for row in client.suspects(_TASK, _CHANGED).rows) / _CHANGED


def clusters(client: Client, file: Path, seed: int) -> int:
    """How many of the withheld intents have most of the examples of one of the first ten."""
    texts = texts_by_intent(file, seed)
    withheld = random.Random(seed).sample(sorted(texts), _WITHHELD)
    known = {intent: own for intent, own in texts.items() if intent not in withheld}
    pool = dict(rows_of(texts, slice(_EACH, None)))
    with _task(client, rows_of(known, slice(_EACH))):
        client.add_texts(_TASK, list(pool))
        found = client.clusters(_TASK, 10).clusters
    votes = ((Counter(map(pool.get, one.examples)), len(one.examples)) for one in found)
    named = {intent for own, total in votes for intent, count in own.items() if count > total / 2}
    return len(named & set(withheld))


def main(data: Path, url: Url = DEFAULT_URL) -> None:
    file = data / "banking77/train.csv"
    with Client(url) as client:
        shares = [suspects(client, file, seed) for seed in range(_DRAWS)]
        print(f"Suspects: {fmean(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})")
        counts = [clusters(client, file, seed) for seed in range(_DRAWS)]
        print(f"Clusters: {sum(counts)} of {_DRAWS * _WITHHELD} withheld intents, {counts}")


if __name__ == "__main__":
    typer.run(main)
