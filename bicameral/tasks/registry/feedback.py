"""Stores a person's label for a logged decision or a text of the pool. It becomes a row."""

from typing import Any

import sqlalchemy as sa

from bicameral.data.label_values import one_label
from bicameral.data.several_labels import label_set
from bicameral.errors import BadRequest, Conflict, NotFound, listed
from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.tasks import Feedback, ShownLabel
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import log_queries, queries, row_queries, text_queries
from bicameral.tasks.store.queries import StoredTask

EXPIRED = "that decision has expired from the log, or the log had to drop it"


def of_decision(
    db: sa.Connection, decision: str, given: object, by_admin: bool
) -> tuple[sa.Row[Any], Feedback] | None:
    """The logged decision and the reply. The same label again changes nothing, and None skips."""
    if (logged := log_queries.find(db, decision)) is None:
        return None
    (task,) = queries.all_tasks(db, id=logged.task_id)
    was_answered = logged.version != log_queries.NO_VERSION
    if was_answered and logged.created < log_queries.oldest_kept(task):
        raise NotFound(EXPIRED, "id")
    if given is None and logged.label is not None:
        raise Conflict(f"that decision already has the label {logged.label!r}", "skip")
    label = _spelled(db, task, given)
    repeated = logged.skipped if label is None else label == logged.label
    if not repeated:
        log_queries.set_label(db, decision, label)
    row_label = label and log_queries.label_row(db, task.id, logged.state, label, by_admin)
    return logged, Feedback(
        id=decision,
        task=task.name,
        task_version=logged.version if was_answered else None,
        label=_shown(label, task),
        previous_label=_shown(logged.label, task),
        row_label=_shown(row_label, task),
        agreed=label == task.renames_since(logged.version).today(logged.choice)
        if label and was_answered
        else None,
        repeated=repeated,
    )


def of_text(db: sa.Connection, id: str, number: int, given: object) -> Feedback:
    """For an admin. `number` is the text's id in its table."""
    if (text := text_queries.find(db, number)) is None:
        raise NotFound("no text of a pool has that id", "id")
    (task,) = queries.all_tasks(db, id=text.task_id)
    label, previous = _spelled(db, task, given), row_queries.label_of(db, task.id, text.text_key)
    if label is not None:
        log_queries.label_row(db, task.id, text.state, label, by_admin=True)
    elif previous is not None:
        raise Conflict(f"that text already has the label {previous!r}", "skip")
    else:
        text_queries.skip(db, number)
    return Feedback(
        id=id,
        task=task.name,
        task_version=None,
        label=_shown(label, task),
        previous_label=_shown(previous, task),
        row_label=_shown(label, task),
        agreed=None,
        repeated=text.skipped if label is None else label == previous,
    )


def _spelled(db: sa.Connection, task: StoredTask, given: object) -> str | None:
    """The label as the task spells it. An unknown one is refused, since any key can send it."""
    if given is None:
        return None
    labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
    try:
        label = label_set(given) if task.settings.is_multilabel else one_label(given)
        # A program may send back what a version answered before the label was renamed.
        renamed = task.renames_since(0).one_today
        label = labels.joined([labels.find_option(p) or renamed(p) for p in labels.parts(label)])
        if unknown := labels.lacking(label):
            known = [*labels.options, *filter(None, [task.settings.none_label])]
            raise ValueError(f"{unknown[0][:100]!r} is not one of the task's: {listed(known)}")
        return labels.spell(label)
    except ValueError as error:
        raise BadRequest(str(error), "label") from None


def _shown(label: str | None, task: StoredTask) -> ShownLabel | None:
    return label and shown_label(label, task.settings.is_multilabel)
