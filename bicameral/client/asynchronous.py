"""The client's methods. `Client` runs these same ones, and blocks."""

import asyncio
import base64
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, TypedDict, Unpack

from bicameral.client.data import DataClient
from bicameral.client.inputs import batch_items, labelled_rows, one_state, plain
from bicameral.client.requests import (
    FileFields,
    Json,
    Rows,
    given,
    plain_fields,
    rows_request,
    task_path,
)
from bicameral.client.transport import ATTEMPTS, DEFAULT_URL, Transport, error_from
from bicameral.config.types import Kind
from bicameral.errors import BicameralError, Conflict, TooLarge, Unavailable
from bicameral.schemas.decisions import Decision
from bicameral.schemas.promise import Certificate
from bicameral.schemas.tasks import (
    Feedback,
    Job,
    LoggedDecision,
    Task,
    Version,
)

_MAX_ITEMS = 1024
_MIN_POLL_SECONDS = 0.1
_MAX_POLL_SECONDS = 2.0


class Settings(TypedDict, total=False):
    kind: Kind | None
    question: str
    options: Sequence[str] | None
    descriptions: Mapping[str, str] | None
    none_label: str | None
    model: str | None
    encoder: str | None
    max_error: float | Mapping[str, float] | None
    min_recall: Mapping[str, float] | None
    abstain_label: str | None
    log: Mapping[str, float] | None
    audit_rate: float | None
    keep_versions: int | Literal["all"] | None
    columns: Mapping[str, Any] | None


class FitFailed(BicameralError):
    pass


class AsyncClient(DataClient):
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        *,
        concurrency: int = 16,
        timeout: float | None = None,
    ) -> None:
        """By default there is no timeout, because a long thought may take any time."""
        self._http = Transport(url, key, concurrency, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

    async def decide(self, /, state: Any, *, task: str | None = None, **fields: Any) -> Decision:
        """`fields` are the others of `/v1/decide`, such as `kind`, `question` and `options`."""
        body = {"state": one_state(state, "state"), "task": task, **plain_fields(fields)}
        return Decision(**await self.post("/v1/decide", body))

    async def decide_batch(
        self, /, items: Iterable[str | Mapping[str, Any]], **shared: Any
    ) -> list[Decision | BicameralError]:
        """An item is a state, or fields that override `shared`. One that fails has its error."""
        bodies, shared = batch_items(items), plain_fields(shared)
        results: list[Decision | BicameralError] = []
        for start in range(0, len(bodies), _MAX_ITEMS):
            results += await self._batch(bodies[start : start + _MAX_ITEMS], shared)
        return results

    async def tasks(self) -> list[Task]:
        return [Task(**one) for one in (await self.get("/v1/tasks"))["tasks"]]

    async def task(self, name: str) -> Task:
        return Task(**await self.get(task_path(name)))

    async def put_task(
        self, name: str, /, *, force: bool = False, **settings: Unpack[Settings]
    ) -> Task:
        """Creates the task, or changes the given settings. None restores a default."""
        body = plain_fields(settings) | {"force": force}
        return Task(**await self._http.once("PUT", task_path(name), json=body))

    async def delete_task(self, name: str) -> None:
        await self._http.once("DELETE", task_path(name))

    async def fit(
        self,
        name: str,
        *,
        features: Literal["auto", "encoder", "model"] = "auto",
        stages: Literal["auto"] | Sequence[str | Mapping[str, Any]] | None = None,
        promote: bool | Literal["if_better"] = False,
        force: bool = False,
        use_pool: bool = True,
        teacher: Mapping[str, Any] | None = None,
        use_model_labels: bool = False,
        min_model_confidence: float | None = None,
        wait: bool = True,
        on_progress: Callable[[Version], None] | None = None,
    ) -> Version:
        """With `wait`, it returns the ready version or raises the fit's error.

        With `promote=True`, it raises Conflict if the version was kept from going live.
        """
        body = {"features": features, "promote": promote, "use_model_labels": use_model_labels}
        body |= given({"min_model_confidence": min_model_confidence, "force": force})
        body |= plain_fields(given({"stages": stages, "teacher": teacher, "use_pool": use_pool}))
        version = Version(**await self._http.once("POST", task_path(name, "versions"), json=body))
        began = time.monotonic()
        while wait and version.status == "fitting":
            if on_progress:
                on_progress(version)
            pause = max(_MIN_POLL_SECONDS, (time.monotonic() - began) / 20)
            await self._http.sleep(min(pause, _MAX_POLL_SECONDS))
            path = task_path(name, "versions", version.version)
            version = Version(**await self._http.retried("GET", path))
        if version.status == "failed":
            raise FitFailed(f"version {version.version} of {name} failed: {version.error}")
        if promote is True and version.promotion and not version.promotion.promoted:
            problem = f"version {version.version} is ready, but is not live"
            raise Conflict(f"{problem}: {version.promotion.reason}", "promote")
        return version

    async def version(self, name: str, number: int) -> Version:
        return Version(**await self.get(task_path(name, "versions", number)))

    async def delete_version(self, name: str, number: int) -> None:
        """Deletes one that is not live, or cancels its fit."""
        await self._http.once("DELETE", task_path(name, "versions", number))

    async def promote(self, name: str, number: int, *, force: bool = False) -> Task:
        """Makes that version live, whether it is newer or older."""
        body = {"version": number, "force": force}
        return Task(**await self._http.retried("PUT", task_path(name, "live"), json=body))

    async def rollback(self, name: str, *, force: bool = False) -> Task:
        """Goes back to the version that was live before this one."""
        if (previous := (await self.task(name)).previous) is None:
            raise Conflict(f"no version of {name} was live before this one; promote takes any")
        body = {"version": previous, "rollback": True, "force": force}
        return Task(**await self._http.retried("PUT", task_path(name, "live"), json=body))

    async def certify(
        self,
        name: str,
        number: int,
        rows: Rows | None = None,
        *,
        max_error: float | Mapping[str, float] | None = None,
        min_recall: Mapping[str, float] | None = None,
        on_progress: Callable[[Job], None] | None = None,
        **reading: Unpack[FileFields],
    ) -> Certificate:
        """Certifies on the test set, which `rows` join, and on the audits.

        A limit becomes the task's, unless the live version would then accept nothing.
        """
        request = rows_request(rows, reading)
        limits = plain_fields(given({"max_error": max_error, "min_recall": min_recall}))
        request["params"] |= {key: json.dumps(value) for key, value in limits.items()}
        path = task_path(name, "versions", number, "certify")
        reply = asyncio.create_task(self._http.once("POST", path, **request))
        try:
            while on_progress and not (await asyncio.wait([reply], timeout=_MAX_POLL_SECONDS))[0]:
                with suppress(BicameralError):  # If it matters, the reply has it too.
                    for job in await self.jobs(name):
                        if (job.kind, job.version, job.ended) == ("certify", number, None):
                            on_progress(job)
            return Certificate(**await reply)
        finally:
            reply.cancel()

    async def jobs(self, name: str) -> list[Job]:
        """The task's latest fits and certifications, the oldest first."""
        return [Job(**one) for one in (await self.get(task_path(name, "jobs")))["jobs"]]

    async def cancel(self, name: str, job: int) -> Job:
        return Job(**await self._http.retried("DELETE", task_path(name, "jobs", job)))

    async def review(self, name: str, limit: int = 50) -> list[LoggedDecision]:
        reply = await self.get(task_path(name, "review"), {"limit": limit})
        return [LoggedDecision(**one) for one in reply["decisions"]]

    async def feedback(self, decision: str, label: str | bool | int | Sequence[str]) -> Feedback:
        body = {"id": decision, "label": plain(label, "label")}
        return Feedback(**await self.post("/v1/feedback", body))

    async def skip(self, decision: str) -> Feedback:
        """Takes it out of the review queue. If it was marked for audit, it counts as an error."""
        return Feedback(**await self.post("/v1/feedback", {"id": decision, "skip": True}))

    async def download(self, name: str, number: int) -> tuple[Json, bytes]:
        """A version's task.json and head.safetensors."""
        files = await self.get(task_path(name, "versions", number, "files"))
        return files["task"], base64.b64decode(files["weights"])

    async def upload(
        self,
        name: str,
        task: Json,
        weights: bytes,
        *,
        test_rows: Iterable[Any] = (),
        promote: bool = False,
        force: bool = False,
    ) -> Version:
        """Stores a version's files, and certifies it on the test set, which `test_rows` join."""
        body = {"task": task, "weights": base64.b64encode(weights).decode()}
        more = {
            "test_rows": labelled_rows(test_rows, None, None),
            "promote": promote,
            "force": force,
        }
        return Version(**await self._http.once("POST", task_path(name, "files"), json=body | more))

    async def _batch(self, items: list[Json], shared: Json) -> list[Decision | BicameralError]:
        """Items that found no room are sent again."""
        results, tries = await self._send_batch(items, shared), 0
        while again := {n: one for n, one in enumerate(results) if isinstance(one, Unavailable)}:
            tries = 0 if any(map(self._http.is_own_load, again.values())) else tries + 1
            if tries == ATTEMPTS:
                break
            waits = (one.retry_after for one in again.values())
            await self._http.sleep(max(2 ** (tries - 1), *waits))
            retried = await self._send_batch([items[index] for index in again], shared)
            for index, result in zip(again, retried, strict=True):
                results[index] = result
        return results

    async def _send_batch(self, items: list[Json], shared: Json) -> list[Decision | BicameralError]:
        """One that is too large is halved."""
        try:
            replies = (await self.post("/v1/decide/batch", {**shared, "items": items}))["results"]
        except TooLarge as error:
            if not (half := len(items) // 2):
                return [error]
            return [
                *await self._send_batch(items[:half], shared),
                *await self._send_batch(items[half:], shared),
            ]
        return [error_from(one["error"]) if "error" in one else Decision(**one) for one in replies]
