"""A version's answers to labelled rows, and the groups of answers that a budget promises for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bicameral.schemas.label_sets import chosen, join_labels, split_labels
from bicameral.schemas.promise import Budget, Certificate
from bicameral.schemas.stages import STAGES, StageName
from bicameral.tasks.certify.bound import Floats, Mask

Labels = NDArray[np.object_]

_DOMINANT_SHARE = 2 / 3
_BY_ROW = ("answers", "labels", "probabilities", "out_of_scope", "doubtful", "tokens")


@dataclass(frozen=True)
class Sample:
    answers: Labels
    labels: Labels
    """None where the label is not known."""
    probabilities: Floats
    """Those of the answers, or under `multilabel` [rows, options]."""
    out_of_scope: Floats
    doubtful: Mask
    """A doubtful row counts if it is wrong, and never if it is right."""
    tokens: Floats
    """[rows, STAGES]: what each stage computed for a row, or NaN if the row did not reach it."""
    set_options: Sequence[str] = ()
    """The options, if answers and labels are sets of them."""

    @classmethod
    def of(
        cls,
        options: Sequence[str],
        probabilities: Sequence[Sequence[float]] | Floats,
        out_of_scope: Sequence[float] | Floats,
        labels: Sequence[str | None],
        doubtful: Sequence[bool],
        tokens: Sequence[Mapping[StageName, int]] = (),
        is_multilabel: bool = False,
    ) -> Self:
        """`tokens` is for a version that has stages."""
        spent = [
            [row.get(stage, np.nan) for stage in STAGES] for row in tokens or [{}] * len(labels)
        ]
        table = np.reshape(probabilities, (-1, len(options)))
        sets = [join_labels(chosen(options, row)) for row in table] if is_multilabel else []
        return cls(
            answers=np.array(
                sets if is_multilabel else [options[i] for i in table.argmax(1)], object
            ),
            labels=np.array(labels, object),
            probabilities=table if is_multilabel else table.max(1),
            out_of_scope=np.array(out_of_scope, float),
            doubtful=np.array(doubtful, bool),
            tokens=np.reshape(spent, (-1, len(STAGES))),
            set_options=options if is_multilabel else (),
        )

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    @property
    def is_multilabel(self) -> bool:
        return bool(self.set_options)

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

    def sureness(self, budget: Budget) -> Sequence[float]:
        rows: list[Any] = self.probabilities.tolist()
        return (
            [budget.set_sureness(self.set_options, row) for row in rows]
            if self.set_options
            else rows
        )

    def scores(self, budget: Budget) -> Floats:
        return np.array(list(map(budget.score, self.sureness(budget), self.out_of_scope)), float)

    def accepted(self, certificate: Certificate) -> Mask:
        rows = self.answers, self.sureness(certificate), self.out_of_scope
        return np.array(list(map(certificate.accepts, *rows)), bool)

    @property
    def dominant_answer(self) -> str | None:
        """The answer that is given more than two times in three, if there is one."""
        commonest = Counter(self.answers).most_common(1)
        return next((one for one, n in commonest if n > _DOMINANT_SHARE * len(self)), None)


def among(values: Labels, wanted: Sequence[str | None]) -> Mask:
    """np.isin would turn labels into fixed-width strings, and cannot sort None."""
    members = set(wanted)
    return np.array([value in members for value in values], bool)


def labels_in(label: str | None, is_multilabel: bool) -> tuple[str, ...]:
    return () if label is None else split_labels(label) if is_multilabel else (label,)


def having(values: Labels, label: str, is_multilabel: bool) -> Mask:
    """Which of the answers or labels are that label, or are sets that hold it."""
    return among(values, [one for one in set(values) if label in labels_in(one, is_multilabel)])
