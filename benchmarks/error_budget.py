"""Certificates, out-of-scope scores, drift and review, through a running server.

docs/accuracy.md has the results. DATA has the folders banking77 and hint3.
"""

import random
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.task_accuracy import HINT3_NONE, Rows, decisions, fitted, hint3_rows
from bicameral.client import Client, Decision
from bicameral.client.asynchronous import Settings
from bicameral.client.transport import DEFAULT_URL
from bicameral.decision.types import acceptance_score
from bicameral.tasks.log import FLUSH_SECONDS
from bicameral.training.error_budget import certify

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
        print(client.certify(name, 1, test[:_CERTIFIED]))
        replies = drift_after(test)
        drift_after(hint3_rows(data / "hint3/test.csv"))
    wrong, accepted = np.array(_wrong(replies, test)), np.array([one.accepted for one in replies])
    others = accepted & (np.arange(len(test)) >= _CERTIFIED)
    share, error = accepted[_CERTIFIED:].mean(), wrong[others].mean()
    print(f"Of the other rows, {share:.3f} are accepted, and {error:.3f} of those are wrong")

    # The test file is the population. Its error above a threshold is what a certificate promises.
    scores = np.array([acceptance_score(one.probability, one.out_of_scope or 0) for one in replies])
    shares, broken, broken_on_rest = [], 0, 0
    for seed in range(_SPLITS):
        sample, rest = np.split(np.random.default_rng(seed).permutation(len(test)), [_CERTIFIED])
        threshold = certify(scores[sample], wrong[sample], 0.05).threshold
        above = scores >= (np.inf if threshold is None else threshold)
        shares.append(above[rest].mean())
        broken += wrong[above].sum() > 0.05 * above.sum()
        broken_on_rest += wrong[rest][above[rest]].sum() > 0.05 * above[rest].sum()
    print(f"{_SPLITS} splits: mean accepted {fmean(shares):.3f}, median {np.median(shares):.3f}")
    print(f"Over 5% wrong: {broken} on the whole file, {broken_on_rest} on the other rows alone")


@app.command()
def hint3(data: Path, url: str = DEFAULT_URL) -> None:
    """Live traffic, of which a third fits no intent, with no such row to learn from."""
    live, name = hint3_rows(data / "hint3/test.csv"), "benchmark-scope"
    with Client(url) as client:
        settings = Settings(question=QUESTION, none_label=HINT3_NONE)
        fitted(client, name, settings, hint3_rows(data / "hint3/train.csv"), "encoder")
        scores = [reply.out_of_scope for reply in decisions(client, name, live)]
        print(f"AUROC {roc_auc_score([label == HINT3_NONE for _, label in live], scores):.3f}")
        for max_error in (0.1, 0.15):
            client.put_task(name, max_error=max_error)
            print(client.certify(name, 1, live))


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
