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
from bicameral.tasks.certify.drift import Finding, Refutation, audit_refutation, refutation
from bicameral.tasks.certify.evidence import Observation
from bicameral.tasks.certify.promises import error_checks
from bicameral.tasks.certify.sample import Sample, having


@dataclass(frozen=True)
class Outcome:
    certificate: Certificate
    """The attempt's own, which is among the earlier ones if it only repeats one of them."""
    earlier: list[Certificate]
    finding: Finding | None
    """Set if the certificate that was in force is withdrawn."""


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
        finding = self.finding(standing) if standing else None
        kept = [self._rechecked(one, finding) for one in earlier]
        used = self._counted_since(finding)
        digest = self._digest(used, budget)
        repeated = [one for one in kept if one.evidence == digest and one.status != "withdrawn"]
        if repeated:
            return Outcome(repeated[-1], kept, finding)

        spent = sum(one.risk > 0 for one in earlier)
        new, notes = certify(self._sample[used], options, budget, spent), []
        if new.status == "passed" and (own := self.finding(new)):
            # Older rows outnumber the latest, which are unlike them.
            used &= self._counted_since(own)
            notes.append(f"Older rows are left out, because by their thresholds {own.reason}.")
            risk, new = new.risk, certify(self._sample[used], options, budget, spent)
            new = new.model_copy(update={"risk": risk})
        rival = in_force(kept, budget)
        if new.status == "passed" and (own := self.finding(new)):
            new = refused(new, [own.reason])
        elif new.status == "passed" and rival and self._is_better(rival, new, used):
            new = new.model_copy(update={"status": "redundant"})
        notes += self._notes(used, new, rival or (None if finding else standing), finding)
        details = {"evidence": digest, "message": " ".join([new.message, *notes])}
        return Outcome(new.model_copy(update=self._details(used) | details), kept, finding)

    def finding(self, certificate: Certificate) -> Finding | None:
        """Why the certificate is wrong, by the latest audits, the latest upload or all rows."""
        sample, audits = self._sample, self._audits
        accepted = sample.accepted(certificate)
        if found := audit_refutation(
            certificate, sample.answers[audits], sample.labels[audits], accepted[audits]
        ):
            times = self._times[audits]
            return Finding(found.reason, (float(times[found.first]), float(times[-1])))
        latest = float(self._times[~audits].max(initial=0))
        if found := self.refutation(certificate, ~audits & (self._times == latest)):
            return Finding(found.reason, (latest, latest))
        found = self.refutation(certificate, np.ones(len(sample), bool))
        return Finding(found.reason) if found else None

    def refutation(self, certificate: Certificate, rows: Mask | slice) -> Refutation | None:
        part = self._sample[rows]
        accepted = part.accepted(certificate)
        return refutation(certificate, part.answers, part.labels, accepted, "test rows")

    def _counted_since(self, finding: Finding | None) -> Mask:
        since = finding.times[0] if finding and finding.times else 0
        return np.asarray(self._counted & (self._times >= since))

    def _rechecked(self, certificate: Certificate, standing: Finding | None) -> Certificate:
        """If the one in force is wrong, no earlier one may take its place."""
        if certificate.status != "passed":
            return certificate
        finding = standing or self.finding(certificate)
        return certificate.withdrawn(finding.reason) if finding else certificate

    def _is_better(self, old: Certificate, new: Certificate, used: Mask) -> bool:
        """Whether `old` accepts more of the rows, and keeps each of its promises on them."""
        sample = self._sample[used]
        sample = sample[~sample.doubtful | sample.wrong]
        accepted = sample.accepted(old)
        answers, labels = sample.answers, sample.labels
        checks = error_checks(old, answers, labels, new.apart)
        limits = [(accepted & check.members, check.wrong, check.limit) for check in checks]
        for label, recall in old.recall_limits.items():
            truly, given = (having(one, label, old.multilabel) for one in (labels, answers))
            limits.append((truly, accepted & ~given, 1 - recall))
        keeps = all((wrong & rows).sum() <= limit * rows.sum() for rows, wrong, limit in limits)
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
