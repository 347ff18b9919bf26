"""How much a certificate accepts, and whether it holds on other rows."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy import data as sets
from benchmarks.accuracy.bench import Bench, Json, right
from benchmarks.accuracy.data import Rows
from benchmarks.accuracy.figures import section, share
from benchmarks.banking77 import QUESTION
from bicameral.client import Decision
from bicameral.schemas.promise import Budget
from bicameral.tasks.certify.attempt import certify
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.fitting.folds import Mask

_SPLITS = 200
_CERTIFIED = 1000
_MAX_ERROR = 0.05
_RECALL = 0.8


async def promises(bench: Bench) -> str:
    figures = await _intents(bench) | await _anger(bench) | await _out_of_scope(bench)
    return section("promises", splits=_SPLITS, **figures)


async def _intents(bench: Bench) -> Json:
    rows, test = sets.banking77(bench.data, "train", slice(10)), sets.banking77(bench.data, "test")
    version = await bench.fitted("intents", {"question": QUESTION}, rows, features="encoder")
    await bench.certified(version, test[:_CERTIFIED], _MAX_ERROR)
    replies = await bench.decisions(version.task, test)
    wrong, accepted = ~right(replies, test), np.array([one.accepted for one in replies])
    splits = _splits(replies, test, Budget(max_error=_MAX_ERROR), _CERTIFIED)
    return {
        "accepted": share(accepted[_CERTIFIED:]),
        "error": share(wrong[_CERTIFIED:][accepted[_CERTIFIED:]], 3),
        "broken": sum(wrong[above].sum() > _MAX_ERROR * above.sum() for above in splits),
    }


async def _anger(bench: Bench) -> Json:
    rows, dev, test = (sets.anger(bench.data, split) for split in ("train", "dev", "test"))
    budget = Budget(min_recall={"true": _RECALL})
    settings = {"question": "Is the writer angry?", "kind": "noul", "min_recall": budget.min_recall}
    version = await bench.fitted("anger", settings, rows, features="encoder")
    await bench.client.certify(version.task, version.version, dev)
    replies = await bench.decisions(version.task, both := dev + test)
    wrong, accepted = ~right(replies, both), np.array([one.accepted for one in replies])
    angry, is_test = np.array([y == "true" for _, y in both]), np.arange(len(both)) >= len(dev)
    splits = _splits(replies, both, budget, len(dev))
    return {
        "anger_accepted": share(accepted[is_test]),
        "recall": share(~(accepted & wrong)[angry & is_test]),
        "anger_broken": sum((~(above & wrong))[angry].mean() < _RECALL for above in splits),
    }


async def _out_of_scope(bench: Bench) -> Json:
    rows, live = (sets.hint3(bench.data, split) for split in ("train", "test"))
    settings = {"question": QUESTION, "none_label": sets.HINT3_NONE}
    version = await bench.fitted("scope", settings, rows, features="encoder")
    scores = [reply.out_of_scope for reply in await bench.decisions(version.task, live)]
    certificate = await bench.client.certify(version.task, version.version, live, max_error=0.2)
    auroc = roc_auc_score([label == sets.HINT3_NONE for _, label in live], scores)
    return {"auroc": f"{auroc:.2f}", "scope_accepted": f"{certificate.coverage:.2f}"}


def _splits(replies: list[Decision], rows: Rows, budget: Budget, size: int) -> Iterator[Mask]:
    """The rows that are accepted by a certificate, for each of many random samples of them."""
    options, labels = replies[0].options, [label for _, label in rows]
    scopes = [reply.out_of_scope or 0 for reply in replies]
    probabilities = [reply.probabilities for reply in replies]
    whole = Sample.of(options, probabilities, scopes, labels, [False] * len(rows))
    for seed in range(_SPLITS):
        sample = np.random.default_rng(seed).permutation(len(rows))[:size]
        yield whole.accepted(certify(whole[sample], options, budget))
