"""Which test rows and audits may certify a version, and how each of them counts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bicameral.tasks.certify.drift import LATEST_AUDITS
from bicameral.tasks.text import plain_text

_SAME_FILE = 0.9
"""An upload is a new edition of the test set if they share this much of the smaller's texts."""


class HeldRow(NamedTuple):
    """A row of the test set. One that is not stored yet has no id."""

    id: int | None
    state: str
    label: str
    held_at: float
    trained: bool
    """Whether the text was a training row first. It then stays one."""


class Audit(NamedTuple):
    id: str
    created: float
    state: str
    label: str | None
    skipped: bool
    held_at: float | None
    trained: bool
    choice: str = ""
    probability: float = 0
    out_of_scope: float = 0
    version: int = 0
    """These four are of the answer that it got. They stand for a text that has been erased."""
    sampled: bool = False
    """Whether it was drawn from an upload, and not from traffic."""


@dataclass(frozen=True)
class Observation:
    text: str
    label: str | None
    """None where it cannot be used, which counts as an error."""
    time: float
    doubtful: bool = False
    """It counts if it is wrong, and never if it is right."""
    audit: str | None = None
    """The decision's id."""
    counted: bool = True
    """False for an audit that can only show a certificate to be wrong."""
    leaked: bool = False
    """The version was fitted to it although it was held out, and may have learnt its mistake."""
    erased: Audit | None = None


def merged(stored: Sequence[HeldRow], uploaded: Sequence[HeldRow]) -> list[HeldRow]:
    """The test set after an upload.

    The same file again, corrected or grown, relabels its rows. Any other is a further sample, whose
    repeats are all kept: they show how common a text is.
    """
    if not uploaded:
        return list(stored)
    old, new = {row.state for row in stored}, {row.state for row in uploaded}
    if len(old & new) < _SAME_FILE * min(len(old), len(new)):
        return [*stored, *uploaded]
    # Rows that are unchanged are paired first, so that only corrected ones relabel.
    unchanged = Counter((row.state, row.label) for row in stored)
    unchanged &= Counter((row.state, row.label) for row in uploaded)
    result, unpaired = list(stored), defaultdict(list)
    for index in _unpaired(stored, unchanged):
        unpaired[stored[index].state].append(index)
    for row in (uploaded[index] for index in _unpaired(uploaded, unchanged)):
        if unpaired[row.state]:
            index = unpaired[row.state].pop()
            result[index] = result[index]._replace(label=row.label)
        else:
            result.append(row)
    return result


def _unpaired(rows: Sequence[HeldRow], paired: Counter[tuple[str, str]]) -> list[int]:
    seen, found = Counter[tuple[str, str]](), []
    for index, row in enumerate(rows):
        seen[row.state, row.label] += 1
        if seen[row.state, row.label] > paired[row.state, row.label]:
            found.append(index)
    return found


def held_out_texts(test_rows: Iterable[HeldRow], audits: Iterable[Audit]) -> set[str]:
    """The `plain_text` of each text that no fit may learn from."""
    held: list[HeldRow | Audit] = [
        *test_rows,
        *(audit for audit in audits if audit.held_at is not None),
    ]
    return {plain_text(row.state) for row in held if not row.trained}


def doubtful_rows(texts: Iterable[str], fitted: Iterable[bool]) -> list[bool]:
    """Which of a file's rows repeat an earlier one, or were `fitted` to."""
    seen, doubtful = set[str](), []
    for plain, was_fitted in zip(map(plain_text, texts), fitted, strict=True):
        doubtful.append(was_fitted or plain in seen)
        seen.add(plain)
    return doubtful


def observations(
    test_rows: Sequence[HeldRow],
    audits: Sequence[Audit],
    read_at: float,
    was_fitted_to: Callable[[str], bool],
    may_have_lost: Callable[[str], bool] = lambda text: False,
) -> list[Observation]:
    """The audits in order, and then the test rows, for a version whose fit read its rows then.

    `was_fitted_to` is also true of a text that the fit had with no label. `may_have_lost` is
    true of one that was erased from the version, and of a few others.
    """

    def may_know(text: str) -> bool:
        return was_fitted_to(text) or may_have_lost(text)

    def was_held(row: HeldRow | Audit) -> bool:
        return row.held_at is not None and row.held_at <= read_at

    def has_leaked(row: HeldRow | Audit) -> bool:
        return was_held(row) and not row.trained and was_fitted_to(row.state)

    # A fit learns the audits that people have corrected, so the rest from before it are too good.
    # They can still show a certificate to be wrong.
    found, past_gap = [], False
    # A sample is a file, which may be one that the fit has had already, or that is sent twice.
    sampled = [audit for audit in audits if audit.sampled]
    repeats = doubtful_rows((a.state for a in sampled), (may_know(a.state) for a in sampled))
    doubtful_audits = {audit.id for audit, is_so in zip(sampled, repeats, strict=True) if is_so}
    for index, audit in enumerate(audits):
        counted = (audit.created > read_at or was_held(audit)) and not past_gap
        if not counted and index < len(audits) - LATEST_AUDITS:
            continue
        leaked = has_leaked(audit)
        label = None if leaked else audit.label
        found.append(
            Observation(
                audit.state,
                label,
                audit.created,
                audit.id in doubtful_audits,
                audit=audit.id,
                counted=counted,
                leaked=leaked,
                erased=None if audit.state else audit,
            )
        )
        # Where nobody labels audits in order, their gaps would otherwise spoil a good test set.
        if counted and test_rows and audit.label is None and not audit.skipped:
            past_gap = True

    audited = {plain_text(one.text) for one in found if one.counted}
    texts = [row.state for row in test_rows]
    known = (may_know(text) or plain_text(text) in audited for text in texts)
    for row, doubtful in zip(test_rows, doubtful_rows(texts, known), strict=True):
        leaked = has_leaked(row)
        label = None if leaked else row.label
        found.append(Observation(row.state, label, row.held_at, doubtful, leaked=leaked))
    return found
