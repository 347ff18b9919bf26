"""Checks the API key, and adds the request id header that TypeSafe's SDK reads.

Plain ASGI, because Starlette's HTTP middleware hides a client's disconnect.
"""

import hashlib
import hmac
from collections.abc import Sequence

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bicameral.api.error_handlers import error_response, route_path
from bicameral.errors import Unauthorized

_OPEN_PATHS = ("/health", "/ping")


def _digest(key: str) -> bytes:
    """Digests are compared, so that not even a key's length shows in the time taken."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class AuthMiddleware:
    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._digests = list(map(_digest, keys))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)

        async def send_with_id(message: Message) -> None:
            # Serve's proxy gives every request an id, and echoes it as x-request-id.
            if message["type"] == "http.response.start" and "x-request-id" in headers:
                MutableHeaders(scope=message)["x-typesafe-request-id"] = headers["x-request-id"]
            await send(message)

        path = route_path(scope)
        refusal = None if path in _OPEN_PATHS else self._error_for(headers)
        app = error_response(path, refusal) if refusal else self._app
        await app(scope, receive, send_with_id)

    def _error_for(self, headers: Headers) -> Unauthorized | None:
        if not self._digests:
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # Anthropic's clients send the key in a header of their own.
        key = token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")
        if not key:
            return Unauthorized("this server needs an API key, as Authorization: Bearer KEY")
        matches = [hmac.compare_digest(_digest(key), digest) for digest in self._digests]
        return None if any(matches) else Unauthorized("the API key is not one of this server's")
