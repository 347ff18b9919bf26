"""No order of ordinary calls gives more than a tenth of the versions a false certificate.

LIVES sets how many lives of each kind are simulated. `-rP` prints the shares.
"""

import os

import pytest
import sqlalchemy as sa
from scipy import stats

from bicameral.tasks.certify.evidence import observations
from bicameral.tasks.store import queries, schema
from tests.support.lives import HABITS, lives

LIVES = int(os.environ.get("LIVES", "25"))


def too_many(false, versions):
    return stats.binomtest(false, versions, 0.1, alternative="greater").pvalue < 0.01


async def simulate(kind, folder, until_it_fails=False):
    outcomes = []
    async with lives(kind, folder) as live:
        for seed in range(LIVES):
            outcomes += await live(seed)
            certified, false = map(sum, zip(*outcomes, strict=True))
            if until_it_fails and too_many(false, len(outcomes) + 20):
                break
    print(f"{kind}: of {len(outcomes)} versions, {certified} were certified, and {false} falsely")
    return len(outcomes), certified, false


@pytest.mark.parametrize("kind", HABITS)
async def test_at_most_a_tenth_of_the_versions_ever_hold_a_false_certificate(kind, tmp_path):
    versions, certified, false = await simulate(kind, tmp_path)
    assert not too_many(false, versions)
    # Accepting nothing would keep the promise too.
    assert certified > versions / 3 or kind not in ("ordinary", "rare labels", "stages")


def queued_at(db, task, number):
    return db.scalar(sa.select(schema.versions.c.created).where(queries.is_version(task, number)))


def without_training_texts(test_rows, audits, read_at, was_fitted_to, may_have_lost):
    found = observations(test_rows, audits, read_at, was_fitted_to, may_have_lost)
    return [row for row in found if not was_fitted_to(row.text)]


FAULTS = {
    "rare labels": {
        "bicameral.tasks.certify.sample._DOMINANT_SHARE": 1,
        "bicameral.tasks.certify.attempt._constant_answer": lambda *_: None,
    },
    "corrections": {"bicameral.tasks.store.queries.read_at": queued_at},
    "repeats": {"bicameral.tasks.registry.certify.observations": without_training_texts},
    "attempts": {"bicameral.tasks.certify.bound.attempt_risk": lambda _: 0.1},
    "stages": {
        "bicameral.tasks.certify.attempt._thresholds_without": lambda _, own: own.thresholds
    },
}


@pytest.mark.parametrize("kind", FAULTS)
async def test_the_simulation_notices_a_missing_safeguard(kind, tmp_path, monkeypatch):
    for target, fault in FAULTS[kind].items():
        monkeypatch.setattr(target, fault)
    versions, _, false = await simulate(kind, tmp_path, until_it_fails=True)
    assert too_many(false, versions)
