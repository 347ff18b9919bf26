"""The client's HTTP: keys, bounded concurrency, retries, and errors as exceptions."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import httpx
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from bicameral import errors
from bicameral.config.environment import admin_keys, api_keys
from bicameral.errors import BadRequest, BicameralError, Unavailable

DEFAULT_URL = "http://127.0.0.1:8000"
ATTEMPTS = 6
_RETRIED = (429, 500, 502, 503, 504)
_REFUSALS = (
    errors.Unauthorized,
    errors.Forbidden,
    errors.NotFound,
    errors.Conflict,
    errors.TooLarge,
)
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=8)
_ADMITTED_SECONDS = 1
"""A refusal comes at once, so a request that stays open this long is being worked on."""


def _wait(state: tenacity.RetryCallState) -> float:
    """Exponential back-off, and never less than the server's Retry-After."""
    error = state.outcome and state.outcome.exception()
    return max(_BACKOFF(state), getattr(error, "retry_after", 0.0))


class Transport:
    def __init__(self, url: str, key: str | None, concurrency: int, timeout: float | None) -> None:
        key = key or next(iter([*admin_keys(), *api_keys()]), None)
        try:
            self._http_url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise BadRequest(str(error), "url") from None
        self._url = url
        self._slots = asyncio.Semaphore(concurrency)
        self._open_since: list[float] = []
        self._http = httpx.AsyncClient(
            base_url=url.rstrip("/").removesuffix("/v1"),
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            limits=httpx.Limits(max_connections=concurrency),
        )

    async def once(self, method: str, path: str, **request: Any) -> Any:
        try:
            async with self._slots:
                self._open_since.append(began := time.monotonic())
                try:
                    reply = await self._http.request(method, path, **request)
                finally:
                    self._open_since.remove(began)
        except httpx.UnsupportedProtocol as error:
            raise BadRequest(str(error), "url") from None
        except httpx.TransportError as error:
            raise Unavailable(f"no answer from {self._url}: {error!r}") from None
        if reply.is_success:
            return reply.json()
        try:
            failure = error_from(reply.json()["error"])
        except (ValueError, LookupError, TypeError):
            message = f"the server answered {reply.status_code}: {reply.text[:500]}"
            failure = error_from({"code": reply.status_code, "message": message, "param": None})
        if failure.status in (404, 405) and not failure.param and self._is_under_a_route(reply):
            address = self._http_url.copy_with(raw_path=b"/")
            problem = f"{self._url} has no route {path}; give the server's address alone"
            raise BadRequest(f"{problem}, such as {str(address).rstrip('/')}", "url")
        with suppress(InvalidHeader):
            failure.retry_after = Retry().parse_retry_after(reply.headers.get("retry-after", ""))
        raise failure

    async def retried(self, method: str, path: str, **request: Any) -> Any:
        """For a request that is harmless to send twice."""
        tries = 0

        def gives_up(state: tenacity.RetryCallState) -> bool:
            nonlocal tries
            tries = (
                0 if self.is_own_load(state.outcome and state.outcome.exception()) else tries + 1
            )
            return tries == ATTEMPTS

        retrying = tenacity.AsyncRetrying(
            sleep=self.sleep,
            stop=gives_up,
            wait=_wait,
            retry=tenacity.retry_if_exception_type(Unavailable),
            reraise=True,
        )
        return await retrying(self.once, method, path, **request)

    def is_own_load(self, error: object) -> bool:
        """A 429 while the server works on this client's other requests, which will make room."""
        admitted_before = time.monotonic() - _ADMITTED_SECONDS
        is_full = isinstance(error, Unavailable) and error.status == 429
        return is_full and any(began < admitted_before for began in self._open_since)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()

    def _is_under_a_route(self, reply: httpx.Response) -> bool:
        """A URL may have a path, behind a proxy. But then our routes are found under it."""
        has_path = self._http_url.path.rstrip("/").removesuffix("/v1")
        return bool(has_path) and reply.reason_phrase in reply.text


def error_from(fields: dict[str, Any]) -> BicameralError:
    status = fields["code"]
    other = Unavailable if status in _RETRIED else BadRequest
    kind = next((one for one in _REFUSALS if one.status == status), other)
    error = kind(fields["message"].removeprefix(f"{fields['param']}: "), fields["param"])
    error.status, error.retry_after = status, fields.get("retry_after", 0.0)
    return error
