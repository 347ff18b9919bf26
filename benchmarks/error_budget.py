"""Certificates, out-of-scope scores, drift and review, through a running server.

docs/accuracy.md has the results. DATA has the folders banking77, goemotions and hint3.
"""

import csv
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np
import typer
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.task_accuracy import HINT3_NONE, Rows, decisions, fitted, hint3_rows
from bicameral.client import Client, Decision
from bicameral.client.asynchronous import Settings
from bicameral.client.transport import DEFAULT_URL
from bicameral.errors import NotFound
from bicameral.schemas.promise import Budget
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.fitting.folds import Mask
from bicameral.tasks.fitting.metrics import Ints
from bicameral.tasks.log import FLUSH_SECONDS

_SPLITS = 200
_CERTIFIED = 1000
_ROUNDS = 10
_LABELLED = 1000
app = typer.Typer()


def _wrong(replies: list[Decision], rows: Rows) -> list[bool]:
    return [reply.choice != label for reply, (_, label) in zip(replies, rows, strict=True)]


def _test_rows(data: Path) -> Rows:
    return rows_of(texts_by_intent(data / "banking77/test.csv"), slice(None))


@app.command()
def banking77(data: Path, url: str = DEFAULT_URL) -> None:
    """Ten rows for each intent, certified on 1,000 test rows at 5% error."""
    train, test, name = (
        texts_by_intent(data / "banking77/train.csv"),
        _test_rows(data),
        "benchmark-budget",
    )
    with Client(url) as client:

        def drift_after(rows: Rows) -> list[Decision]:
            replies = decisions(client, name, rows)
            time.sleep(2 * FLUSH_SECONDS)
            task = client.task(name)
            print(f"After {len(rows)} rows, drift is {task.drift}: {task.drift_reason}")
            return replies

        settings = Settings(question=QUESTION, max_error=0.05)
        fitted(client, name, settings, rows_of(train, slice(10)), "encoder")
        print(client.certify(name, 1, test[:_CERTIFIED]).message)
        replies = drift_after(test)
        drift_after(hint3_rows(data / "hint3/test.csv"))
        client.add_rows(name, rows_of(train, slice(10, 12)))
        refit = client.fit(name, features="encoder", promote=True)
        print(f"A refit: live {refit.live}. {refit.certificate and refit.certificate.message}")
    wrong, accepted = np.array(_wrong(replies, test)), np.array([one.accepted for one in replies])
    others = accepted & (np.arange(len(test)) >= _CERTIFIED)
    share, error = accepted[_CERTIFIED:].mean(), wrong[others].mean()
    print(f"Of the other rows, {share:.3f} are accepted, and {error:.3f} of those are wrong")

    shares, broken, broken_on_rest = certified_splits(replies, test)
    print(f"{_SPLITS} splits: mean accepted {fmean(shares):.3f}, median {np.median(shares):.3f}")
    print(f"Over 5% wrong: {broken} on the whole file, {broken_on_rest} on the other rows alone")


def certified_splits(replies: list[Decision], test: Rows) -> tuple[list[float], int, int]:
    """Each random split's share accepted at 5% error, and how many splits break that limit.

    The test file is the population. Its error above a threshold is what a certificate promises.
    """
    wrong, shares, broken, broken_on_rest = np.array(_wrong(replies, test)), [], 0, 0
    for above, rest in _splits(replies, test, Budget(max_error=0.05), _CERTIFIED):
        shares.append(above[rest].mean())
        broken += wrong[above].sum() > 0.05 * above.sum()
        broken_on_rest += wrong[rest][above[rest]].sum() > 0.05 * above[rest].sum()
    return shares, broken, broken_on_rest


def _splits(
    replies: list[Decision], rows: Rows, budget: Budget, certified: int
) -> Iterator[tuple[Mask, Ints]]:
    """For each random split, which rows its certificate accepts, and those it was not made on."""
    options, labels = replies[0].options, [label for _, label in rows]
    scopes = [reply.out_of_scope or 0 for reply in replies]
    probabilities = [reply.probabilities for reply in replies]
    whole = Sample.of(options, probabilities, scopes, labels, [False] * len(rows))
    for seed in range(_SPLITS):
        sample, rest = np.split(np.random.default_rng(seed).permutation(len(rows)), [certified])
        yield whole.accepted(certify(whole[sample], options, budget)), rest


@app.command()
def hint3(data: Path, url: str = DEFAULT_URL) -> None:
    """Live traffic, of which a third fits no intent, with no such row to learn from."""
    live, name = hint3_rows(data / "hint3/test.csv"), "benchmark-scope"
    with Client(url) as client:
        settings = Settings(question=QUESTION, none_label=HINT3_NONE)
        fitted(client, name, settings, hint3_rows(data / "hint3/train.csv"), "encoder")
        scores = [reply.out_of_scope for reply in decisions(client, name, live)]
        print(f"AUROC {roc_auc_score([label == HINT3_NONE for _, label in live], scores):.3f}")
        for max_error in (0.15, 0.2):
            number = client.fit(name, features="encoder").version  # Each is a first attempt.
            print(client.certify(name, number, live, max_error=max_error).message)
            client.delete_test_rows(name)


@app.command()
def anger(data: Path, url: str = DEFAULT_URL) -> None:
    """A label on under 4% of the rows: fitted to train.csv, and certified on dev.csv."""
    folder, name = data / "goemotions", "benchmark-anger"
    train, dev, test = (_anger_rows(folder / f"{part}.csv") for part in ("train", "dev", "test"))
    with Client(url) as client:
        with suppress(NotFound):
            client.delete_task(name)
        client.put_task(name, question="Is the writer angry?", kind="noul")
        client.add_rows(name, train, skip_bad_rows=True)
        number = client.fit(name, features="encoder", promote=True).version
        print(client.certify(name, number, dev, max_error=0.05).message)
        client.put_task(name, max_error=None, min_recall={"true": 0.8})
        print(client.certify(name, number).message)
        replies, on_dev = decisions(client, name, test), decisions(client, name, dev)
    accepted, angry = (
        np.array([r.accepted for r in replies]),
        np.array([y == "true" for _, y in test]),
    )
    missed = int((accepted & angry & _wrong(replies, test)).sum())
    low, high = binomtest(angry.sum() - missed, angry.sum()).proportion_ci()
    print(f"Of the test rows, {accepted.mean():.3f} are accepted. {missed} of {angry.sum()} angry")
    print(f"ones are missed: a recall of {1 - missed / angry.sum():.3f} ({low:.3f} to {high:.3f})")

    replies, rows = on_dev + replies, dev + test
    angry, wrong = np.array([y == "true" for _, y in rows]), np.array(_wrong(replies, rows))
    splits = _splits(replies, rows, Budget(min_recall={"true": 0.8}), len(dev))
    shares, recalls = np.array([(a[r].mean(), 1 - (a & wrong)[angry].mean()) for a, r in splits]).T
    print(f"{_SPLITS} splits of both files accept {shares.mean():.3f}, at a mean recall of")
    print(f"{recalls.mean():.3f}. It is under 0.8 in {(recalls < 0.8).sum()}")


def _anger_rows(path: Path) -> Rows:
    with path.open(newline="", encoding="utf-8") as file:
        return [(r["text"], str(r["anger"] == "yes").lower()) for r in csv.DictReader(file)]


@app.command()
def learning(data: Path, seeds: int = 5, url: str = DEFAULT_URL) -> None:
    """From two rows an intent: 1,000 labels chosen by `review`, against 1,000 at random."""
    train, test, name = (
        texts_by_intent(data / "banking77/train.csv"),
        _test_rows(data),
        "benchmark-learning",
    )
    found = []
    with Client(url) as client:

        def accuracy() -> float:
            return 1 - fmean(_wrong(decisions(client, name, test), test))

        for seed in range(seeds):
            draw = random.Random(seed)
            shuffled = {intent: draw.sample(texts, len(texts)) for intent, texts in train.items()}
            start, traffic = rows_of(shuffled, slice(2)), rows_of(shuffled, slice(2, None))
            truth = dict(traffic)
            fitted(
                client,
                name,
                Settings(question=QUESTION),
                start + draw.sample(traffic, _LABELLED),
                "encoder",
            )
            at_random = accuracy()
            fitted(
                client,
                name,
                Settings(question=QUESTION, log={"days": 1}, audit_rate=0),
                start,
                "encoder",
            )
            for turn in range(_ROUNDS):
                decisions(client, name, traffic[turn::_ROUNDS])
                for waiting in client.review(name, _LABELLED // _ROUNDS):
                    client.feedback(waiting.id, truth[waiting.state])
                client.fit(name, features="encoder", promote=True)
            found.append((accuracy(), at_random))
            print(f"Seed {seed}: review {found[-1][0]:.4f}, random {at_random:.4f}", flush=True)
    print("Mean: review {:.4f}, random {:.4f}".format(*np.mean(found, axis=0)))


if __name__ == "__main__":
    app()
