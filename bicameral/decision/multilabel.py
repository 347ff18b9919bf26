"""Between a `multilabel` question and one yes-or-no question for each of its options."""

from collections.abc import Sequence
from dataclasses import replace

from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.pipeline import Decision
from bicameral.decision.types import Question, Usage
from bicameral.errors import BadRequest
from bicameral.schemas.promise import OTHER_LABELS


def each_option(question: Question) -> list[Question]:
    for field in ("strategy", "shortlist"):
        if getattr(question, field):
            raise BadRequest("does not apply to a multilabel", field)
    asked = replace(question, kind="noul", options=FIXED_OPTIONS["noul"])
    return [
        replace(
            asked, text=f'{question.text}\nSeveral answers may apply. Is "{option}" one of them?'
        )
        for option in question.options
    ]


def merged(decisions: Sequence[Decision]) -> Decision:
    """One decision, whose probabilities are those of yes. Only some of them may have thought."""
    firsts = [one.system1 for one in decisions if one.system1]
    thoughts = [one.system2 for one in decisions if one.system2]
    system1 = system2 = None
    if firsts:
        masses = [one.label_mass for one in firsts if one.label_mass is not None]
        system1 = replace(
            firsts[0],
            probabilities=[one.probabilities[1] for one in firsts],
            calibrated=all(one.calibrated for one in firsts),
            usage=sum((one.usage for one in firsts), Usage()),
            reads=tuple(read for one in firsts for read in one.reads),
            label_mass=min(masses, default=None),
        )
    if thoughts:
        system2 = replace(
            thoughts[0],
            probabilities=[(one.system2 or one).probabilities[1] for one in decisions],
            reasoning="\n\n".join(one.reasoning for one in thoughts),
            tokens=sum(one.tokens for one in thoughts),
            seconds=max(one.seconds for one in thoughts),
            finished=all(one.finished for one in thoughts),
            usage=sum((one.usage for one in thoughts), Usage()),
            ended_early=any(one.ended_early for one in thoughts),
        )
    probabilities = [one.probabilities[1] for one in decisions]
    return replace(decisions[0], probabilities=probabilities, system1=system1, system2=system2)


def by_label(decision: Decision, places: Sequence[int]) -> list[Decision]:
    """A task's decision, as a yes-or-no for each of those options. The first has all its usage."""
    task, first = decision.task, decision.system1
    assert task is not None
    assert first is not None
    errors, recalls = task.policy.budget.error_limits, task.policy.budget.recall_limits
    found = []
    for place in places:
        yes, not_accepted = decision.probabilities[place], decision.not_accepted
        # The set may be accepted on a promise that is about another label.
        is_covered = OTHER_LABELS in errors or task.options[place] in (
            errors if yes > 0.5 else recalls
        )
        if decision.accepted and not is_covered:
            not_accepted = "not_covered"
        found.append(
            replace(
                decision, probabilities=[1 - yes, yes], system1=first, not_accepted=not_accepted
            )
        )
        first = replace(first, usage=Usage())
    return found
