"""A client of a running server, with bounded concurrency and retries."""

import asyncio
from contextlib import suppress
from typing import Any, Self

import httpx
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from bicameral.config.environment import api_keys
from bicameral.errors import BadRequest, BicameralError, Unavailable

_RETRIED = (429, 500, 502, 503, 504)
_ATTEMPTS = 6
_BACKOFF = tenacity.wait_exponential(multiplier=0.5)


def _wait(state: tenacity.RetryCallState) -> float:
    """Exponential back-off, and never less than the server's Retry-After."""
    error = state.outcome and state.outcome.exception()
    return max(_BACKOFF(state), getattr(error, "retry_after", 0.0))


class Client:
    def __init__(self, url: str, concurrency: int) -> None:
        key = next(iter(api_keys()), None)
        try:
            httpx.URL(url)
        except httpx.InvalidURL as error:
            raise BadRequest(str(error), "--url") from None
        self._url = url
        self._slots = asyncio.Semaphore(concurrency)
        self._http = httpx.AsyncClient(
            base_url=url.rstrip("/").removesuffix("/v1"),
            headers={"authorization": f"Bearer {key}"} if key else {},
            # A long thought may take any time.
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=concurrency),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def get(self, path: str, query: dict[str, Any]) -> dict[str, Any]:
        """Not retried, so that a server which is not there shows at once."""
        params = {key: value for key, value in query.items() if value is not None}
        return await self._attempt("GET", path, params=params)

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        retried = tenacity.retry_if_exception_type(Unavailable)
        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(_ATTEMPTS), wait=_wait, retry=retried, reraise=True
        )
        async with self._slots:
            return await retrying(self._attempt, "POST", path, json=body)

    async def _attempt(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        try:
            reply = await self._http.request(method, path, **request)
        except httpx.UnsupportedProtocol as error:
            raise BadRequest(str(error), "--url") from None
        except httpx.TransportError as error:
            raise Unavailable(f"no answer from {self._url}: {error!r}") from None
        if not reply.is_success:
            failure = _error_for(reply)
            with suppress(InvalidHeader):
                failure.retry_after = Retry().parse_retry_after(
                    reply.headers.get("retry-after", "")
                )
            raise failure
        answer: dict[str, Any] = reply.json()
        return answer


def _error_for(reply: httpx.Response) -> BicameralError:
    failure = Unavailable if reply.status_code in _RETRIED else BadRequest
    try:
        error = reply.json()["error"]
        return failure(error["message"].removeprefix(f"{error['param']}: "), error["param"])
    except (ValueError, LookupError, TypeError):
        return failure(f"the server answered {reply.status_code}: {reply.text[:500]}")
