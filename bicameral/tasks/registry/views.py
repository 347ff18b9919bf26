"""Tasks and versions as the routes show them. None of this holds a row's text."""

from dataclasses import asdict
from typing import Any

from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.registry.fits import Fit
from bicameral.tasks.registry.folders import FolderTask
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.task import Task

Json = dict[str, Any]

_LISTED = ("version", "status", "method", "created", "was_live", "certificate", "accepts")
_HELD_OUT = ("labels", "confusions", "error_by_coverage")
_REPORTED = (
    "rows",
    "unused_rows",
    "out_of_scope_rows",
    "model_labelled_rows",
    "certifying_rows",
    "seconds",
    "reason",
    "trial",
    "compared",
    "skipped",
    "constant_answer",
    "constant_accuracy",
    "never_given",
    "unreadable_rows",
)


def with_certificate(summary: Json, task: StoredTask, state: State) -> Json:
    """`certificate` is the one in force, or else the latest."""
    number = summary["version"]
    standing, all_of_them = state.standing(task, number), state.certificates(task, number)
    shown = standing or (all_of_them[-1] if all_of_them else None)
    return summary | {"certificate": shown and shown.model_dump(), "accepts": bool(standing)}


def stored_task(task: StoredTask, counts: dict[str, int], versions: list[Json]) -> Json:
    labels = Labels(task.settings, counts)
    brief = [{key: one[key] for key in _LISTED} for one in versions]
    return {
        "name": task.name,
        "source": "registry",
        **task.settings.model_dump(),
        "options": list(labels.options),
        "options_fixed": task.settings.stated_options is not None,
        "live": task.live,
        "previous": task.previous,
        "versions": brief,
        "rows": sum(counts.values()),
        "rows_by_label": counts,
    }


def folder_task(folder: FolderTask) -> Json:
    entry, task = folder.entry, folder.version and folder.version.task
    settings: Json = dict.fromkeys(TaskSettings.model_fields) | {"options": [], "descriptions": {}}
    return {
        "name": entry.name,
        "source": "folder",
        **settings,
        **(task.model_dump(include=set(settings)) if task else {}),
        "model": entry.model,
        "live": 1 if task else None,
        "versions": [folder_summary(folder)] if task else [],
        "rows": 0,
        "rows_by_label": {},
        "error": entry.problem,
        "drift": None,
        "previous": None,
        "accepts": False,
        "test_rows": 0,
    }


def folder_summary(folder: FolderTask) -> Json:
    live = folder.entry.live
    about = {"method": live.method, "digest": live.digest} if live else {}
    return {
        "version": 1,
        "status": "ready",
        "created": None,
        "was_live": True,
        "certificate": None,
        "accepts": False,
        "error": None,
        **about,
    }


def with_progress(summary: Json, fit: Fit | None) -> Json:
    """A version stays `fitting` until every Router has it."""
    if fit is None or summary["status"] == "failed":
        return summary | {"progress": float(summary["status"] == "ready"), "stage": None}
    return summary | {"status": "fitting", "progress": min(fit.done, 1), "stage": fit.stage}


def _without_decidable(value: Any) -> Any:
    """On training rows, that figure would read as a promise."""
    if not isinstance(value, dict):
        return value
    return {key: _without_decidable(one) for key, one in value.items() if key != "decidable"}


def version_details(task: Task) -> Json:
    report = _without_decidable(task.report)
    held_out = report.get("held_out")
    if isinstance(held_out, dict):
        held_out = held_out | {key: report.get(key, []) for key in _HELD_OUT}
    return {
        "features": "encoder" if task.answerer.method == "encoder" else "model",
        **task.model_dump(include={"kind", "question", "options", "model", "calibrated"}),
        **(asdict(task.fitted_with) if task.fitted_with else {"revision": None, "precision": None}),
        **{key: report.get(key) for key in _REPORTED},
        "held_out": held_out,
    }
