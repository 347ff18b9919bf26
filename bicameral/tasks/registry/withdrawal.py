"""Withdraws certificates that audits or test rows have shown to be wrong."""

import sqlalchemy as sa

from bicameral.tasks.certify.drift import Finding, audit_refutation
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import log_queries, promise_queries, queries
from bicameral.tasks.store.queries import StoredTask


async def withdraw_if_refuted(state: State, task_id: int, number: int | None) -> None:
    """Checks a version against the audits that it has answered under its certificate."""

    def check(db: sa.Connection) -> bool:
        for task in queries.all_tasks(db, id=task_id):
            if number and (finding := _audit_finding(db, state, task, number)):
                withdraw(db, state, task, number, finding)
                return True
        return False

    async with state.lock:
        if withdrawn := await state.run(check):
            await state.reload()
    if withdrawn:
        await state.publisher.confirm()


def _audit_finding(
    db: sa.Connection, state: State, task: StoredTask, number: int
) -> Finding | None:
    if (standing := state.standing(task, number)) is None:
        return None
    audits = log_queries.latest_audits(db, task, number, standing.created)
    renames = task.renames_since(number)
    found = audit_refutation(
        standing,
        answers=[one.choice for one in audits],
        labels=[one.label and renames.then(one.label, one.choice) for one in audits],
        accepted=[bool(one.accepted) for one in audits],
    )
    if found is None:
        return None
    return Finding(found.reason, (audits[found.first].created, audits[-1].created))


def withdraw(
    db: sa.Connection, state: State, task: StoredTask, number: int, finding: Finding
) -> None:
    """Withdraws the certificates of a version that has answered traffic, or is answering it.

    If the latest rows refute it, traffic has changed. The rows before them become stale, and what
    those have certified of other versions is withdrawn too.
    """
    before, standing = state.certificates(task, number), state.standing(task, number)
    after = [
        one.withdrawn(finding.reason, finding.times if one is standing else None) for one in before
    ]
    promise_queries.save_certificates(db, task.id, number, before, after)
    if finding.times is None:
        return
    reason = f"traffic has changed since: for version {number}, {finding.reason}"
    for other in queries.stored_versions(db, task.id)[task.id]:
        if other.number != number:
            before = state.certificates(task, other.number)
            after = [
                one.withdrawn(reason) if one.oldest_row < finding.times[0] else one
                for one in before
            ]
            promise_queries.save_certificates(db, task.id, other.number, before, after)
