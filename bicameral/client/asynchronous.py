"""The client's methods. `Client` runs these same ones, and blocks."""

import asyncio
import base64
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack
from urllib.parse import quote

from bicameral.client.inputs import batch_items, labelled_rows, one_state, plain, unlabelled_texts
from bicameral.client.transport import ATTEMPTS, DEFAULT_URL, Transport, error_from
from bicameral.config.types import Kind
from bicameral.errors import BadFile, BadRequest, BicameralError, Conflict, TooLarge, Unavailable
from bicameral.schemas.decisions import Decision
from bicameral.schemas.promise import Certificate
from bicameral.schemas.tasks import (
    Feedback,
    Job,
    LoggedDecision,
    RowsAdded,
    StoredRow,
    StoredTestRow,
    StoredText,
    Task,
    TextsAdded,
    Version,
)

Json = dict[str, Any]
Rows = Path | str | Iterable[Any]
"""A file's path, pairs of a text and its label, dicts, or a DataFrame."""

_MAX_ITEMS = 1024
_PAGE = 1000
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


class FileFields(TypedDict, total=False):
    """How rows are read."""

    state_column: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    label_separator: str | None
    header: bool
    rows_key: str | None
    truncate_state: int | None
    sheet: str | None
    encoding: str | None
    skip_bad_rows: bool


class FitFailed(BicameralError):
    pass


class AsyncClient:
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

    async def get(self, path: str, query: Mapping[str, Any] = {}) -> Json:
        """Any route. Not retried, so that a server which is not there shows at once."""
        return dict(await self._http.once("GET", path, params=_given(query)))

    async def post(self, path: str, body: Mapping[str, Any]) -> Json:
        """Any route that is harmless to call twice."""
        return dict(await self._http.retried("POST", path, json=body))

    async def decide(self, /, state: Any, *, task: str | None = None, **fields: Any) -> Decision:
        """`fields` are the others of `/v1/decide`, such as `kind`, `question` and `options`."""
        body = {"state": one_state(state, "state"), "task": task, **_plain_fields(fields)}
        return Decision(**await self.post("/v1/decide", body))

    async def decide_batch(
        self, /, items: Iterable[str | Mapping[str, Any]], **shared: Any
    ) -> list[Decision | BicameralError]:
        """An item is a state, or fields that override `shared`. One that fails has its error."""
        bodies, shared = batch_items(items), _plain_fields(shared)
        results: list[Decision | BicameralError] = []
        for start in range(0, len(bodies), _MAX_ITEMS):
            results += await self._batch(bodies[start : start + _MAX_ITEMS], shared)
        return results

    async def tasks(self) -> list[Task]:
        return [Task(**one) for one in (await self.get("/v1/tasks"))["tasks"]]

    async def task(self, name: str) -> Task:
        return Task(**await self.get(_path(name)))

    async def put_task(
        self, name: str, /, *, force: bool = False, **settings: Unpack[Settings]
    ) -> Task:
        """Creates the task, or changes the given settings. None restores a default."""
        body = _plain_fields(settings) | {"force": force}
        return Task(**await self._http.once("PUT", _path(name), json=body))

    async def delete_task(self, name: str) -> None:
        await self._http.once("DELETE", _path(name))

    async def add_rows(self, name: str, rows: Rows, **reading: Unpack[FileFields]) -> RowsAdded:
        request = _rows_request(rows, reading)
        return RowsAdded(**await self._http.retried("POST", _path(name, "rows"), **request))

    async def rows(self, name: str) -> list[StoredRow]:
        return [StoredRow(**row) for row in await self._pages(_path(name, "rows"))]

    async def delete_row(self, name: str, row: int) -> None:
        await self._http.once("DELETE", _path(name, "rows", row))

    async def add_test_rows(
        self, name: str, rows: Rows, **reading: Unpack[FileFields]
    ) -> RowsAdded:
        """Adds them to the test set, as `certify` does, without certifying."""
        request = _rows_request(rows, reading)
        return RowsAdded(**await self._http.retried("POST", _path(name, "test_rows"), **request))

    async def test_rows(self, name: str) -> list[StoredTestRow]:
        return [StoredTestRow(**row) for row in await self._pages(_path(name, "test_rows"))]

    async def delete_test_rows(self, name: str, row: int | None = None) -> int:
        """Deletes one row of the test set, or all of them. Returns how many went."""
        steps = () if row is None else (row,)
        return int((await self._http.once("DELETE", _path(name, "test_rows", *steps)))["deleted"])

    async def add_texts(
        self, name: str, texts: Rows, *, sample: bool = False, **reading: Unpack[FileFields]
    ) -> TextsAdded:
        """Adds unlabelled texts to the pool. `sample` declares them a random sample of traffic."""
        request = _rows_request(texts, reading, labelled=False)
        request["params"] |= {"sample": sample}
        return TextsAdded(**await self._http.retried("POST", _path(name, "texts"), **request))

    async def texts(self, name: str) -> list[StoredText]:
        return [StoredText(**row) for row in await self._pages(_path(name, "texts"))]

    async def delete_texts(self, name: str, text: int | None = None) -> int:
        """Deletes one text of the pool, or all of them. Returns how many went."""
        steps = () if text is None else (text,)
        return int((await self._http.once("DELETE", _path(name, "texts", *steps)))["deleted"])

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
        body |= _given({"min_model_confidence": min_model_confidence, "force": force})
        body |= _plain_fields(_given({"stages": stages, "teacher": teacher, "use_pool": use_pool}))
        version = Version(**await self._http.once("POST", _path(name, "versions"), json=body))
        began = time.monotonic()
        while wait and version.status == "fitting":
            if on_progress:
                on_progress(version)
            pause = max(_MIN_POLL_SECONDS, (time.monotonic() - began) / 20)
            await self._http.sleep(min(pause, _MAX_POLL_SECONDS))
            path = _path(name, "versions", version.version)
            version = Version(**await self._http.retried("GET", path))
        if version.status == "failed":
            raise FitFailed(f"version {version.version} of {name} failed: {version.error}")
        if promote is True and version.promotion and not version.promotion.promoted:
            problem = f"version {version.version} is ready, but is not live"
            raise Conflict(f"{problem}: {version.promotion.reason}", "promote")
        return version

    async def version(self, name: str, number: int) -> Version:
        return Version(**await self.get(_path(name, "versions", number)))

    async def promote(self, name: str, number: int, *, force: bool = False) -> Task:
        """Makes that version live, whether it is newer or older."""
        body = {"version": number, "force": force}
        return Task(**await self._http.retried("PUT", _path(name, "live"), json=body))

    async def rollback(self, name: str, *, force: bool = False) -> Task:
        """Goes back to the version that was live before this one."""
        if (previous := (await self.task(name)).previous) is None:
            raise Conflict(f"no version of {name} was live before this one; promote takes any")
        body = {"version": previous, "rollback": True, "force": force}
        return Task(**await self._http.retried("PUT", _path(name, "live"), json=body))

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
        request = _rows_request(rows, reading)
        limits = _plain_fields(_given({"max_error": max_error, "min_recall": min_recall}))
        request["params"] |= {key: json.dumps(value) for key, value in limits.items()}
        path = _path(name, "versions", number, "certify")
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
        return [Job(**one) for one in (await self.get(_path(name, "jobs")))["jobs"]]

    async def cancel(self, name: str, job: int) -> Job:
        return Job(**await self._http.retried("DELETE", _path(name, "jobs", job)))

    async def review(self, name: str, limit: int = 50) -> list[LoggedDecision]:
        reply = await self.get(_path(name, "review"), {"limit": limit})
        return [LoggedDecision(**one) for one in reply["decisions"]]

    async def feedback(self, decision: str, label: str | bool | int | Sequence[str]) -> Feedback:
        body = {"id": decision, "label": plain(label, "label")}
        return Feedback(**await self.post("/v1/feedback", body))

    async def skip(self, decision: str) -> Feedback:
        """Takes it out of the review queue. If it was marked for audit, it counts as an error."""
        return Feedback(**await self.post("/v1/feedback", {"id": decision, "skip": True}))

    async def download(self, name: str, number: int) -> tuple[Json, bytes]:
        """A version's task.json and head.safetensors."""
        files = await self.get(_path(name, "versions", number, "files"))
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
        return Version(**await self._http.once("POST", _path(name, "files"), json=body | more))

    async def _pages(self, path: str) -> list[Json]:
        found: list[Json] = []
        page: Json = {"next": 0, "task_id": None}
        while page["next"] is not None:
            query = {"after": page["next"], "limit": _PAGE, "task_id": page["task_id"]}
            page = await self.get(path, query)
            found += page["rows"]
        return found

    async def _batch(
        self, items: list[Json], shared: Json, attempt: int = 1
    ) -> list[Decision | BicameralError]:
        """A batch that is too large is halved, and items that found no room are sent again."""
        try:
            replies = (await self.post("/v1/decide/batch", {**shared, "items": items}))["results"]
        except TooLarge as error:
            if not (half := len(items) // 2):
                return [error]
            return [
                *await self._batch(items[:half], shared),
                *await self._batch(items[half:], shared),
            ]
        results = [
            error_from(one["error"]) if "error" in one else Decision(**one) for one in replies
        ]
        again = {
            n: one.retry_after for n, one in enumerate(results) if isinstance(one, Unavailable)
        }
        if again and attempt < ATTEMPTS:
            await self._http.sleep(max(2 ** (attempt - 1), *again.values()))
            retried = await self._batch([items[index] for index in again], shared, attempt + 1)
            for index, result in zip(again, retried, strict=True):
                results[index] = result
        return results


def _path(name: str, *steps: str | int) -> str:
    if "/" in name or not name.strip("."):
        raise BadRequest(f"{name[:100]!r} cannot be a task's name", "name")
    return "/".join(["/v1/tasks", quote(name, safe=""), *map(str, steps)])


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _plain_fields(fields: Mapping[str, Any]) -> Json:
    return {key: plain(value, key) for key, value in fields.items()}


def _rows_request(rows: Rows | None, reading: FileFields, *, labelled: bool = True) -> Json:
    if unknown := reading.keys() - FileFields.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    params = _given(reading)
    if rows is None:
        return {"params": params}
    if not (isinstance(rows, str | Path) or labelled):
        texts = unlabelled_texts(rows, params.pop("state_column", None))
        return {"params": params, "json": {"texts": texts}}
    if not isinstance(rows, str | Path):
        listed = labelled_rows(
            rows, params.pop("state_column", None), params.pop("label_column", None)
        )
        return {"params": params, "json": {"rows": listed}}
    try:
        return {"params": params, "files": {"file": (Path(rows).name, Path(rows).read_bytes())}}
    except OSError as error:
        raise BadFile(f"cannot read {rows}: {error.strerror}") from None
