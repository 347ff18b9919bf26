"""The client's methods for a task's data. `AsyncClient` has these and the rest."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from bicameral.client.inputs import plain
from bicameral.client.requests import FileFields, Json, Rows, given, rows_request, task_path
from bicameral.client.transport import Transport
from bicameral.schemas.data import MAX_PAGE, Clusters, Erased, Import, Renamed, Suspects, Undone
from bicameral.schemas.tasks import RowsAdded, StoredRow, StoredTestRow, StoredText, TextsAdded


class DataClient:
    _http: Transport

    async def get(self, path: str, query: Mapping[str, Any] = {}) -> Json:
        """Any route. Not retried, so that a server which is not there shows at once."""
        return dict(await self._http.once("GET", path, params=given(query)))

    async def post(self, path: str, body: Mapping[str, Any]) -> Json:
        """Any route that is harmless to call twice."""
        return dict(await self._http.retried("POST", path, json=body))

    async def add_rows(
        self, name: str, rows: Rows, *, new_labels: bool = True, **reading: Unpack[FileFields]
    ) -> RowsAdded:
        """Without `new_labels`, it raises Conflict if the rows would add a label to the task."""
        request = rows_request(rows, reading)
        request["params"] |= {"new_labels": new_labels}
        return RowsAdded(**await self._http.retried("POST", task_path(name, "rows"), **request))

    async def rows(
        self,
        name: str,
        *,
        q: str | None = None,
        label: str | None = None,
        predicted: str | None = None,
    ) -> list[StoredRow]:
        """All of them, or those that have the words `q`, that label, or that prediction."""
        found = await self._pages(task_path(name, "rows"), q=q, label=label, predicted=predicted)
        return [StoredRow(**row) for row in found]

    async def relabel(
        self, name: str, row: int, label: str | bool | int | Sequence[str]
    ) -> StoredRow:
        path, body = task_path(name, "rows", row), {"label": plain(label, "label")}
        return StoredRow(**await self._http.retried("PATCH", path, json=body))

    async def delete_row(self, name: str, row: int) -> None:
        await self._http.once("DELETE", task_path(name, "rows", row))

    async def add_test_rows(
        self, name: str, rows: Rows, **reading: Unpack[FileFields]
    ) -> RowsAdded:
        """Adds them to the test set, as `certify` does, without certifying."""
        request = rows_request(rows, reading)
        return RowsAdded(
            **await self._http.retried("POST", task_path(name, "test_rows"), **request)
        )

    async def test_rows(self, name: str) -> list[StoredTestRow]:
        return [StoredTestRow(**row) for row in await self._pages(task_path(name, "test_rows"))]

    async def delete_test_rows(self, name: str, row: int | None = None) -> int:
        """Deletes one row of the test set, or all of them. Returns how many went."""
        steps = () if row is None else (row,)
        return int(
            (await self._http.once("DELETE", task_path(name, "test_rows", *steps)))["deleted"]
        )

    async def add_texts(
        self, name: str, texts: Rows, *, sample: bool = False, **reading: Unpack[FileFields]
    ) -> TextsAdded:
        """Adds unlabelled texts to the pool. `sample` declares them a random sample of traffic."""
        request = rows_request(texts, reading, labelled=False)
        request["params"] |= {"sample": sample}
        return TextsAdded(**await self._http.retried("POST", task_path(name, "texts"), **request))

    async def texts(self, name: str) -> list[StoredText]:
        return [StoredText(**row) for row in await self._pages(task_path(name, "texts"))]

    async def delete_texts(self, name: str, text: int | None = None) -> int:
        """Deletes one text of the pool, or all of them. Returns how many went."""
        steps = () if text is None else (text,)
        return int((await self._http.once("DELETE", task_path(name, "texts", *steps)))["deleted"])

    async def rename_label(self, name: str, old: str, new: str) -> Renamed:
        """If the task has `new` already, the two are merged."""
        path, body = task_path(name, "labels", "rename"), {"from": old, "to": new}
        return Renamed(**await self._http.once("POST", path, json=body))

    async def suspects(self, name: str, limit: int = 100) -> Suspects:
        """Rows whose label is probably wrong, the likeliest first."""
        return Suspects(**await self.get(task_path(name, "suspects"), {"limit": limit}))

    async def clusters(self, name: str, limit: int = 10) -> Clusters:
        """Groups of unlabelled texts that fit no option."""
        return Clusters(**await self.get(task_path(name, "clusters"), {"limit": limit}))

    async def imports(self, name: str) -> list[Import]:
        return [Import(**one) for one in (await self.get(task_path(name, "imports")))["imports"]]

    async def undo_import(self, name: str, number: int) -> Undone:
        """`number` is an upload's `import_id`."""
        return Undone(**await self._http.once("DELETE", task_path(name, "imports", number)))

    async def erase(
        self,
        *,
        subject: str | int | None = None,
        contains: str | None = None,
        dry_run: bool = False,
    ) -> Erased:
        """Erases a subject's texts, or those that contain some words, from every task."""
        body = {"subject": plain(subject, "subject"), "contains": contains, "dry_run": dry_run}
        return Erased(**await self._http.once("POST", "/v1/erase", json=body))

    async def _pages(self, path: str, **filters: str | None) -> list[Json]:
        found: list[Json] = []
        page: Json = {"next": 0, "task_id": None}
        while page["next"] is not None:
            query = {"after": page["next"], "limit": MAX_PAGE, "task_id": page["task_id"]}
            page = await self.get(path, query | filters)
            found += page["rows"]
        return found
