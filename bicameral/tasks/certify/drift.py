"""Whether later rows or live traffic are significantly worse than a certificate promised."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bicameral.schemas.promise import Certificate
from bicameral.tasks.certify.bound import Mask, chance_of_so_many
from bicameral.tasks.certify.promises import error_checks
from bicameral.tasks.certify.sample import among, having

# A task is looked at again and again, so the level is far stricter than for a single test.
_LEVEL = 0.001
_MIN_DECISIONS = 50
LATEST_AUDITS = 3200
_WINDOWS = (50, 200, 800, LATEST_AUDITS)
"""The latest audits are tested by themselves too, so that a long good past cannot hide them."""


@dataclass(frozen=True, order=True)
class Refutation:
    chance: float
    """Of rows this bad, if the certificate held."""
    reason: str
    first: int = 0
    """The index of the earliest row that it rests on."""


@dataclass(frozen=True)
class Finding:
    """Why a certificate is wrong."""

    reason: str
    times: tuple[float, float] | None = None
    """If the latest rows show it, the times of the first and the last of them."""


def refutation(
    certificate: Certificate,
    answers: NDArray[np.object_],
    labels: NDArray[np.object_],
    accepted: Mask,
    noun: str,
    first: int = 0,
) -> Refutation | None:
    """The promise that the rows from `first` on break most clearly, if they break one.

    A row with no label counts in the certificate's favour. Otherwise people's corrections alone
    would refute it.
    """
    answers, labels, accepted = answers[first:], labels[first:], accepted[first:]
    unlabelled = among(labels, [None])
    found = []
    for check in error_checks(certificate, answers, labels, certificate.apart):
        own = accepted & check.members
        wrong, rows = int((own & check.wrong & ~unlabelled).sum()), int(own.sum())
        reason = f"{wrong} of {rows} accepted {check.name} to {noun} were wrong"
        reason += f", against a budget of {check.limit:.1%}"
        found.append(Refutation(chance_of_so_many(wrong, rows, check.limit), reason, first))
    for label, recall in certificate.recall_limits.items():
        truly, given = (having(one, label, certificate.multilabel) for one in (labels, answers))
        missed = int((accepted & truly & ~given).sum())
        rows = int((truly | (unlabelled & (~accepted | given))).sum())
        reason = f"{missed} {noun} with the label {label!r} were accepted with another answer"
        reason += f", too many for a recall of {recall:.1%}"
        found.append(Refutation(chance_of_so_many(missed, rows, 1 - recall), reason, first))
    return min((one for one in found if one.chance < _LEVEL), default=None)


def audit_refutation(
    certificate: Certificate,
    answers: Sequence[str] | NDArray[np.object_],
    labels: Sequence[str | None] | NDArray[np.object_],
    accepted: Sequence[bool] | Mask,
) -> Refutation | None:
    """As `refutation`, for audits in their order."""
    rows = np.array(answers, object), np.array(labels, object), np.array(accepted, bool)
    starts = {max(0, len(answers) - size) for size in _WINDOWS}
    found = (refutation(certificate, *rows, "audits", first) for first in starts)
    # Every audit is another look, so the level falls as they add up.
    level = _LEVEL * _WINDOWS[0] / min(max(len(answers), _WINDOWS[0]), LATEST_AUDITS)
    return min((one for one in found if one and one.chance < level), default=None)


def coverage_drift(certificate: Certificate, passed: Collection[bool]) -> str | None:
    """The finding, if clearly fewer of the recent decisions `passed` than were expected to."""
    rows, coverage = certificate.rows, certificate.coverage
    if len(passed) < _MIN_DECISIONS or (share := sum(passed) / len(passed)) >= coverage:
        return None
    pooled = (sum(passed) + coverage * rows) / (len(passed) + rows)
    spread = math.sqrt(pooled * (1 - pooled) * (1 / len(passed) + 1 / rows))
    if NormalDist().cdf((share - coverage) / spread) >= _LEVEL:
        return None
    return f"{share:.1%} of the last {len(passed)} decisions were accepted, against {coverage:.1%}"
