"""How well a task finds its wrong labels, its missing ones, and the texts worth labelling."""

import random
from collections import Counter
from functools import partial

import numpy as np

from benchmarks.accuracy import data as sets
from benchmarks.accuracy.bench import Bench, right
from benchmarks.accuracy.figures import gain, section, share
from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent

_TASK, _DRAWS, _EACH = "labelling", 5, 10
_CHANGED, _WITHHELD = 77, 3
_ROUNDS, _LABELLED = 10, 1000


async def labelling(bench: Bench) -> str:
    suspects, clusters = [
        [await bench.once([one.__name__, n], partial(one, bench, n)) for n in range(_DRAWS)]
        for one in (_suspects, _clusters)
    ]
    reviewed, at_random = await _review(bench)
    return section(
        "labelling",
        suspects=share(np.ravel(suspects)),
        clusters=f"{sum(clusters)} of {_DRAWS * _WITHHELD}",
        reviewed=share(reviewed, 3),
        gain=gain(reviewed, at_random, 3),
    )


async def _suspects(bench: Bench, seed: int) -> list[bool]:
    """Whether each label that was changed is among as many of the first suspects."""
    texts, draw = texts_by_intent(bench.data / "banking77/train.csv", seed), random.Random(seed)
    rows = dict(rows_of(texts, slice(_EACH)))
    changed = draw.sample(sorted(rows), _CHANGED)
    for text in changed:
        rows[text] = draw.choice([intent for intent in texts if intent != rows[text]])
    await bench.new_task(_TASK, list(rows.items()), question=QUESTION)
    await bench.client.fit(_TASK, features="encoder")
    found = {row.state for row in (await bench.client.suspects(_TASK, _CHANGED)).rows}
    return [text in found for text in changed]


async def _clusters(bench: Bench, seed: int) -> int:
    """How many of the withheld intents have most of the examples of one of the first ten."""
    texts = texts_by_intent(bench.data / "banking77/train.csv", seed)
    withheld = random.Random(seed).sample(sorted(texts), _WITHHELD)
    known = {intent: own for intent, own in texts.items() if intent not in withheld}
    pool = dict(rows_of(texts, slice(_EACH, None)))
    await bench.new_task(_TASK, rows_of(known, slice(_EACH)), list(pool), question=QUESTION)
    found = (await bench.client.clusters(_TASK, 10)).clusters
    votes = ((Counter(map(pool.get, one.examples)), len(one.examples)) for one in found)
    named = {intent for own, total in votes for intent, count in own.items() if count > total / 2}
    return len(named & set(withheld))


async def _review(bench: Bench) -> tuple[list[bool], list[bool]]:
    """The test rows that are right, with labels chosen by `review` and with as many at random."""
    client, test = bench.client, sets.banking77(bench.data, "test")
    start, traffic = (sets.banking77(bench.data, "train", s) for s in (slice(2), slice(2, None)))
    # Without the log as a pool, so that only the choice of rows differs.
    fit = partial(client.fit, _TASK, features="encoder", promote=True, use_pool=False)
    await bench.new_task(_TASK, start + traffic[:_LABELLED], question=QUESTION)
    await fit()
    at_random, truth = right(await bench.decisions(_TASK, test), test), dict(traffic)
    await bench.new_task(_TASK, start, question=QUESTION, log={"days": 1}, audit_rate=0)
    await fit()
    for turn in range(_ROUNDS):
        await bench.decisions(_TASK, traffic[turn::_ROUNDS])
        for waiting in await client.review(_TASK, _LABELLED // _ROUNDS):
            await client.feedback(waiting.id, truth[waiting.state])
        await fit()
    return right(await bench.decisions(_TASK, test), test), at_random
