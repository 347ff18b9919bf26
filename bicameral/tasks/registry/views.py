"""Tasks and versions as the routes show them. None of this holds a row's text."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from bicameral.schemas import tasks as replies
from bicameral.schemas.settings import TaskSettings
from bicameral.tasks.registry.decision_log import DecisionLog
from bicameral.tasks.registry.folders import FolderTask
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import log_queries, promise_queries, queries, row_queries, text_queries
from bicameral.tasks.store.queries import StoredTask, StoredVersion
from bicameral.tasks.version import TaskVersion

_HELD_OUT = ("labels", "confusions", "error_by_coverage")


class Views:
    def __init__(self, state: State, jobs: Jobs, log: DecisionLog) -> None:
        self._state, self._jobs, self._log = state, jobs, log

    def tasks(self, db: sa.Connection, name: str | None) -> list[replies.Task]:
        """All the stored tasks, or the one of that name."""
        tasks = queries.all_tasks(db, name)
        only = tasks[0].id if name else None
        counts, versions = row_queries.label_counts(db, only), queries.stored_versions(db, only)
        return [self._task(db, task, counts[task.id], versions[task.id]) for task in tasks]

    def version(self, db: sa.Connection, task: StoredTask, number: int) -> replies.Version | None:
        """Without what its files say. `with_details` adds that."""
        versions = queries.stored_versions(db, task.id)[task.id]
        if (stored := next((one for one in versions if one.number == number), None)) is None:
            return None
        fit = self._fits(db, task).get(number)
        return replies.Version(
            **dict(self._summary(task, stored, fit)),
            task=task.name,
            job=fit.id if fit else None,
            stage=fit.stage if fit else None,
            progress=fit.progress if fit else float(stored.status == "ready"),
            live=task.live == number,
            promotion=stored.promotion,
            certificates=self._state.certificates(task, number),
        )

    def _task(
        self,
        db: sa.Connection,
        task: StoredTask,
        counts: dict[str, int],
        versions: list[StoredVersion],
    ) -> replies.Task:
        settings, fits = task.settings, self._fits(db, task)
        labels, by_label = Labels(settings, counts), Counter[str]()
        for label, count in counts.items():
            by_label.update(dict.fromkeys(labels.parts(label), count))
        drift, drift_reason = self._log.drift(task)
        return replies.Task(
            **settings.model_dump(exclude={"options"}),
            name=task.name,
            source="registry",
            options=list(labels.options),
            options_fixed=settings.stated_options is not None,
            live=task.live,
            previous=task.previous,
            accepts=self._state.standing(task, task.live) is not None,
            versions=[self._summary(task, one, fits.get(one.number)) for one in versions],
            rows=sum(counts.values()),
            rows_by_label=by_label,
            texts=text_queries.count(db, task.id),
            test_rows=promise_queries.count_test_rows(db, task.id),
            logged=log_queries.count(db, task) if settings.log else 0,
            log_dropped=task.dropped,
            drift=drift,
            drift_reason=drift_reason,
        )

    def _fits(self, db: sa.Connection, task: StoredTask) -> dict[int, replies.Job]:
        """The fits that have not ended, by version."""
        active = self._jobs.listed(db, task, active_only=True)
        return {job.version: job for job in active if job.kind == "fit"}

    def _summary(
        self, task: StoredTask, stored: StoredVersion, fit: replies.Job | None
    ) -> replies.VersionSummary:
        """A version stays `fitting` until it is certified, and every Router has it."""
        standing = self._state.standing(task, stored.number)
        certificates = self._state.certificates(task, stored.number)
        return replies.VersionSummary(
            version=stored.number,
            status="fitting" if fit else stored.status,
            created=stored.created,
            method=stored.method,
            digest=stored.digest,
            error=stored.error,
            was_live=stored.was_live,
            accepts=standing is not None,
            certificate=standing or (certificates[-1] if certificates else None),
        )


def folder_task(folder: FolderTask) -> replies.Task:
    entry, version = folder.entry, folder.version
    about = {"name": entry.name, "source": "folder", "model": entry.model, "error": entry.problem}
    if version is None:
        return replies.Task.model_validate(about)
    settings = version.task.model_dump(include=set(TaskSettings.model_fields))
    return replies.Task.model_validate(settings | about | {"live": 1, "versions": [_only(version)]})


def folder_version(folder: FolderTask, number: int) -> replies.Version | None:
    if folder.version is None or number != 1:
        return None
    summary = dict(_only(folder.version))
    return replies.Version(**summary, task=folder.entry.name, progress=1, live=True)


def _only(version: TaskVersion) -> replies.VersionSummary:
    method, digest = version.classifier.method, version.digest
    return replies.VersionSummary(
        version=1, status="ready", method=method, digest=digest, was_live=True
    )


def with_details(view: replies.Version, version: TaskVersion) -> replies.Version:
    """Adds what the version's task.json says."""
    task = version.task
    report = _without_decidable(task.report)
    details = {key: report.get(key) for key in replies.FitReport.model_fields}
    if isinstance(details["held_out"], dict):
        details["held_out"] |= {key: report.get(key, []) for key in _HELD_OUT}
    details |= task.model_dump(
        mode="json", include={"kind", "question", "options", "model", "calibrated"}
    )
    details |= asdict(task.fitted_with) if task.fitted_with else {}
    return replies.Version(**dict(view) | details | {"features": version.classifier.features})


def _without_decidable(value: Any) -> Any:
    """On training rows, that figure would read as a promise."""
    if not isinstance(value, dict):
        return value
    return {key: _without_decidable(one) for key, one in value.items() if key != "decidable"}
