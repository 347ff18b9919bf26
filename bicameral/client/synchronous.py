"""The blocking client. Its calls run on one background event loop, so it works in any thread."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Set
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from bicameral.client.asynchronous import AsyncClient
from bicameral.client.transport import DEFAULT_URL
from bicameral.schemas.tasks import Job, Version

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, because a fork copies no thread."""


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if (process := os.getpid()) not in _loops:
            _loops[process] = loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=__name__, daemon=True).start()
        return _loops[process]


def _read(value: object) -> object:
    """A lazy iterable, such as a database's cursor, as a list. Anything else as it is."""
    is_table = hasattr(value, "shape") or hasattr(value, "columns")
    if is_table or isinstance(value, str | bytes | tuple | Set | Mapping):
        return value
    return list(value) if isinstance(value, Iterable) else value


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def run(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        # The caller's own code, its iterables and its callback, runs in the caller's thread.
        progress: SimpleQueue[Version | Job | None] = SimpleQueue()
        on_progress: Any = kwargs.get("on_progress")
        positional: Any = map(_read, args)
        named: Any = {key: _read(value) for key, value in kwargs.items()}
        if on_progress:
            named["on_progress"] = progress.put
        call = method(client._clients(os.getpid()), *positional, **named)
        future = asyncio.run_coroutine_threadsafe(call, _loop())
        future.add_done_callback(lambda _: progress.put(None))
        try:
            for latest in iter(progress.get, None):
                on_progress(latest)
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the request ends too.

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
        @functools.cache
        def client_of(process: int) -> AsyncClient:
            """A forked process must not share its parent's connections."""
            return AsyncClient(url, key, concurrency=concurrency, timeout=timeout)

        self._clients = client_of
        client_of(os.getpid())  # So that a bad URL is refused here.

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
    add_texts = _blocking(AsyncClient.add_texts)
    texts = _blocking(AsyncClient.texts)
    delete_texts = _blocking(AsyncClient.delete_texts)
    relabel = _blocking(AsyncClient.relabel)
    rename_label = _blocking(AsyncClient.rename_label)
    suspects = _blocking(AsyncClient.suspects)
    clusters = _blocking(AsyncClient.clusters)
    imports = _blocking(AsyncClient.imports)
    undo_import = _blocking(AsyncClient.undo_import)
    erase = _blocking(AsyncClient.erase)
    delete_version = _blocking(AsyncClient.delete_version)
    rollback = _blocking(AsyncClient.rollback)
    fit = _blocking(AsyncClient.fit)
    version = _blocking(AsyncClient.version)
    promote = _blocking(AsyncClient.promote)
    download = _blocking(AsyncClient.download)
    upload = _blocking(AsyncClient.upload)
    certify = _blocking(AsyncClient.certify)
    jobs = _blocking(AsyncClient.jobs)
    cancel = _blocking(AsyncClient.cancel)
    review = _blocking(AsyncClient.review)
    feedback = _blocking(AsyncClient.feedback)
    skip = _blocking(AsyncClient.skip)
