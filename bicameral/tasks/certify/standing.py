"""A version's certificates over time: which one is in force, and what a new attempt changes."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bicameral.schemas.promise import Budget, Certificate, in_force
from bicameral.tasks.certify.attempt import certify, refused
from bicameral.tasks.certify.bound import Mask
from bicameral.tasks.certify.drift import Finding, audit_refutation, refutation
from bicameral.tasks.certify.evidence import Observation
from bicameral.tasks.certify.sample import Sample, among, error_groups


@dataclass(frozen=True)
class Outcome:
    certificate: Certificate
    """The attempt's own, which is among the earlier ones if it only repeats one of them."""
    earlier: list[Certificate]
    finding: Finding | None
    """Set if the certificate that was in force is withdrawn."""
    stale_before: float


class Evidence:
    def __init__(self, rows: Sequence[Observation], sample: Sample) -> None:
        """`sample` has the version's answer to each of `rows`."""
        self._rows, self._sample = rows, sample
        self._times = np.array([row.time for row in rows], float)
        self._audits = np.array([row.audit is not None for row in rows], bool)
        self._counted = np.array([row.counted for row in rows], bool)

    def attempt(
        self,
        options: Sequence[str],
        budget: Budget,
        earlier: Sequence[Certificate],
        standing: Certificate | None,
    ) -> Outcome:
        """`standing` is the one of `earlier` that is in force."""
        finding = self._finding(standing) if standing else None
        kept = [self._rechecked(one, finding) for one in earlier]
        stale_before = finding.since if finding else 0
        used = self._counted & (self._times >= stale_before)
        digest = self._digest(used, budget)
        repeated = [one for one in kept if one.evidence == digest and one.status != "withdrawn"]
        if repeated:
            return Outcome(repeated[-1], kept, finding, stale_before)

        spent = sum(one.risk > 0 for one in earlier)
        new = certify(self._sample[used], options, budget, spent)
        rival = in_force(kept, budget)
        if new.status == "passed" and (own := self._finding(new)):
            # Older rows outnumber the latest, which are unlike them.
            stale_before = max(stale_before, own.since)
            new = refused(new, [own.reason, "the next attempt leaves out the rows before those"])
        elif new.status == "passed" and rival and self._is_better(rival, new, used):
            new = new.model_copy(update={"status": "redundant"})
        details = self._details(used) | {"evidence": digest}
        stays = rival or (None if finding else standing)
        details["message"] = " ".join([new.message, *self._notes(used, new, stays, finding)])
        return Outcome(new.model_copy(update=details), kept, finding, stale_before)

    def _rechecked(self, certificate: Certificate, standing: Finding | None) -> Certificate:
        """If the one in force is wrong, no earlier one may take its place."""
        if certificate.status != "passed":
            return certificate
        finding = standing or self._finding(certificate)
        return certificate.withdrawn(finding.reason) if finding else certificate

    def _finding(self, certificate: Certificate) -> Finding | None:
        sample, audits = self._sample, self._audits
        accepted = sample.accepted(certificate)
        if found := audit_refutation(
            certificate, sample.answers[audits], sample.labels[audits], accepted[audits]
        ):
            return Finding(found.reason, float(self._times[audits][found.first]))
        latest = float(self._times[~audits].max(initial=0))
        parts = {latest: ~audits & (self._times == latest), 0: np.ones(len(sample), bool)}
        for since, rows in parts.items():
            answers, labels = sample.answers[rows], sample.labels[rows]
            if found := refutation(certificate, answers, labels, accepted[rows], "test rows"):
                return Finding(found.reason, since)
        return None

    def _is_better(self, old: Certificate, new: Certificate, used: Mask) -> bool:
        """Whether `old` accepts more of the rows, and keeps each of its promises on them."""
        sample = self._sample[used]
        sample = sample[~sample.doubtful | sample.wrong]
        accepted = sample.accepted(old)
        errors = accepted & sample.wrong
        limits = [
            (accepted & among(sample.answers, group.answers), group.max_error)
            for group in error_groups(old, list(old.thresholds), new.apart)
        ]
        limits += [
            (among(sample.labels, [label]), 1 - recall)
            for label, recall in old.recall_limits.items()
        ]
        keeps = all((errors & rows).sum() <= limit * rows.sum() for rows, limit in limits)
        return keeps and bool(accepted.mean() > new.coverage)

    def _used(self, used: Mask) -> list[Observation]:
        return [self._rows[index] for index in np.flatnonzero(used)]

    def _digest(self, used: Mask, budget: Budget) -> str:
        rows = sorted(json.dumps([row.text, row.label, row.doubtful]) for row in self._used(used))
        promises = sorted(budget.error_limits.items()), sorted(budget.recall_limits.items())
        return hashlib.sha256(json.dumps([promises, rows]).encode()).hexdigest()[:32]

    def _details(self, used: Mask) -> dict[str, object]:
        source = "audits" if self._audits[used].all() else "rows"
        oldest = float(self._times[used].min(initial=math.inf if used.any() else 0))
        return {"skipped": self._skipped(used), "source": source, "oldest_row": oldest}

    def _skipped(self, used: Mask) -> int:
        return sum(row.label is None and not row.leaked for row in self._used(used))

    def _notes(
        self, used: Mask, new: Certificate, stays: Certificate | None, finding: Finding | None
    ) -> list[str]:
        notes = []
        if skipped := self._skipped(used):
            notes.append(f"{skipped} audits have no label, and count as errors.")
        if leaked := sum(row.leaked for row in self._used(used)):
            notes.append(f"It was fitted to {leaked} held-out rows, which count as errors.")
        if finding:
            notes.append(f"The earlier certificate is withdrawn, because {finding.reason}.")
        if stays and new.status != "passed":
            notes.append(f"The earlier certificate stays, and accepts about {stays.coverage:.0%}.")
        return notes
