"""A version's answers to labelled rows, and the groups of answers that a budget promises for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bicameral.schemas.promise import OTHER_LABELS, Budget, Certificate
from bicameral.schemas.stages import STAGES, StageName
from bicameral.tasks.certify.bound import Floats, Mask

_DOMINANT_SHARE = 2 / 3


@dataclass(frozen=True)
class Sample:
    answers: NDArray[np.object_]
    labels: NDArray[np.object_]
    """None where the label is not known."""
    probabilities: Floats
    """Those of the answers."""
    out_of_scope: Floats
    doubtful: Mask
    """A doubtful row counts if it is wrong, and never if it is right."""
    tokens: Floats
    """[rows, STAGES]: what each stage computed for a row, or NaN if the row did not reach it."""

    @classmethod
    def of(
        cls,
        options: Sequence[str],
        probabilities: Sequence[Sequence[float]] | Floats,
        out_of_scope: Sequence[float] | Floats,
        labels: Sequence[str | None],
        doubtful: Sequence[bool],
        tokens: Sequence[Mapping[StageName, int]] = (),
    ) -> Self:
        """`tokens` is for a version that has stages."""
        spent = [
            [row.get(stage, np.nan) for stage in STAGES] for row in tokens or [{}] * len(labels)
        ]
        table = np.reshape(probabilities, (-1, len(options)))
        return cls(
            answers=np.array(options, object)[table.argmax(1)],
            labels=np.array(labels, object),
            probabilities=table.max(1),
            out_of_scope=np.array(out_of_scope, float),
            doubtful=np.array(doubtful, bool),
            tokens=np.reshape(spent, (-1, len(STAGES))),
        )

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.answers != self.labels, bool)

    @property
    def unlabelled(self) -> Mask:
        return among(self.labels, [None])

    def reached(self, stage: StageName) -> Mask:
        return np.asarray(~np.isnan(self.tokens[:, STAGES.index(stage)]))

    @property
    def stages(self) -> list[StageName]:
        """Those that any row reached."""
        return [stage for stage in STAGES if self.reached(stage).any()]

    def without(self, stage: StageName) -> Self:
        """As if the stage were down, so that no row which needs it can be accepted."""
        return replace(self, out_of_scope=np.where(self.reached(stage), 1, self.out_of_scope))

    def scores(self, budget: Budget) -> Floats:
        return np.array(list(map(budget.score, self.probabilities, self.out_of_scope)), float)

    def accepted(self, certificate: Certificate) -> Mask:
        rows = self.answers, self.probabilities, self.out_of_scope
        return np.array(list(map(certificate.accepts, *rows)), bool)

    @property
    def dominant_answer(self) -> str | None:
        """The answer that is given more than two times in three, if there is one."""
        commonest = Counter(self.answers).most_common(1)
        return next((one for one, n in commonest if n > _DOMINANT_SHARE * len(self)), None)


def among(values: NDArray[np.object_], wanted: Sequence[str | None]) -> Mask:
    """np.isin would turn labels into fixed-width strings, and cannot sort None."""
    members = set(wanted)
    return np.array([value in members for value in values], bool)


@dataclass(frozen=True)
class Group:
    """Answers whose errors are counted together."""

    name: str
    """As a message says it."""
    answers: list[str]
    max_error: float


def error_groups(budget: Budget, options: Sequence[str], apart: str | None) -> list[Group]:
    """No answer is in two groups, so each group's threshold can be chosen by itself."""
    limits = dict(budget.error_limits)
    shared = limits.pop(OTHER_LABELS, None)
    if shared and apart:
        limits.setdefault(apart, shared)
    groups = [Group(f"{label!r} answers", [label], limit) for label, limit in limits.items()]
    others = [option for option in options if option not in limits]
    if shared and others:
        name = f"{others[0]!r} answers" if len(others) == 1 else "other answers"
        groups.append(Group(name if groups else "answers", others, shared))
    return groups
