"""Checks a change of a task's budget."""

from bicameral.errors import BadRequest, Conflict, listed
from bicameral.schemas.labels import is_none
from bicameral.schemas.promise import OTHER_LABELS, Budget, in_force
from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import row_queries
from bicameral.tasks.store.queries import StoredTask


async def with_spelled_budget(
    state: State, task: StoredTask | None, settings: TaskSettings
) -> TaskSettings:
    """Spells the budget's labels as the task does. A task with no options yet takes any."""
    counts = (await state.run(row_queries.label_counts, task.id))[task.id] if task else {}
    labels = Labels(settings, counts)
    if not labels.options:
        return settings

    def spelled(limits: dict[str, float], field: str, known: list[str]) -> dict[str, float]:
        found = {}
        for given, limit in limits.items():
            label = given if given in known else labels.find(given)
            if label is None or label not in known:
                raise BadRequest(f"{given[:100]!r} is not one of: {listed(known)}", field)
            if label in found:
                raise BadRequest(f"names {label!r} twice", field)
            found[label] = limit
        return found

    changes = {}
    if isinstance(settings.max_error, dict):
        known = [*labels.options, OTHER_LABELS]
        changes["max_error"] = spelled(settings.max_error, "max_error", known)
    if settings.min_recall:
        known = [label for label in (*labels.options, settings.none_label) if label]
        known = [label for label in known if label != OTHER_LABELS]
        changes["min_recall"] = spelled(settings.min_recall, "min_recall", known)
    return settings.model_copy(update=changes)


def voids_live(state: State, task: StoredTask, budget: Budget) -> str | None:
    """The refusal, if the live version accepts answers and would accept none under `budget`."""
    if not task.live or not state.standing(task, task.live):
        return None
    if in_force(state.certificates(task, task.live), budget):
        return None
    remedy = "Certify it at the new budget" if budget.is_set else "Keep a budget"
    return f"live version {task.live} would then accept nothing. {remedy}"


def check_none_label(state: State, task: StoredTask, settings: TaskSettings) -> None:
    """Refuses to make an error of an answer that the live version accepts."""
    standing = state.standing(task, task.live)
    for answer in standing.thresholds if standing else ():
        if is_none(answer, settings.none_label):
            problem = f"live version {task.live} accepts the answer {answer!r}"
            raise Conflict(f"{problem}; send force: true, and fit again", "none_label")
