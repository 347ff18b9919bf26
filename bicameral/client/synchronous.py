"""The blocking client. It starts no thread and no event loop, so it works inside either."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from bicameral.client.asynchronous import AsyncClient
from bicameral.client.transport import DEFAULT_URL, BlockingTransport

P = ParamSpec("P")
T = TypeVar("T")


class _Blocking(AsyncClient):
    _transport = BlockingTransport


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def run(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            method(client._client, *args, **kwargs).send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
        raise RuntimeError(f"{method.__name__} waited for an event loop")

    functools.update_wrapper(run, method)
    return run


class Client:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        *,
        concurrency: int = 16,
        timeout: float | None = None,
    ) -> None:
        self._client = _Blocking(url, key, concurrency=concurrency, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    get = _blocking(AsyncClient.get)
    post = _blocking(AsyncClient.post)
    decide = _blocking(AsyncClient.decide)
    decide_batch = _blocking(AsyncClient.decide_batch)
    tasks = _blocking(AsyncClient.tasks)
    task = _blocking(AsyncClient.task)
    put_task = _blocking(AsyncClient.put_task)
    delete_task = _blocking(AsyncClient.delete_task)
    add_rows = _blocking(AsyncClient.add_rows)
    rows = _blocking(AsyncClient.rows)
    delete_row = _blocking(AsyncClient.delete_row)
    add_test_rows = _blocking(AsyncClient.add_test_rows)
    test_rows = _blocking(AsyncClient.test_rows)
    delete_test_rows = _blocking(AsyncClient.delete_test_rows)
    rollback = _blocking(AsyncClient.rollback)
    fit = _blocking(AsyncClient.fit)
    version = _blocking(AsyncClient.version)
    promote = _blocking(AsyncClient.promote)
    download = _blocking(AsyncClient.download)
    upload = _blocking(AsyncClient.upload)
    certify = _blocking(AsyncClient.certify)
    review = _blocking(AsyncClient.review)
    feedback = _blocking(AsyncClient.feedback)
    skip = _blocking(AsyncClient.skip)
