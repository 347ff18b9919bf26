"""Checks the API key, and adds the request id header that TypeSafe's SDK reads.

Plain ASGI, because Starlette's HTTP middleware hides a client's disconnect.
"""

import hashlib
import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bicameral.api.error_handlers import error_response, route_path
from bicameral.config.environment import ADMIN_KEYS_VARIABLE
from bicameral.errors import BicameralError, Forbidden, Unauthorized

_OPEN_PATHS = ("/health", "/ping")
_TASK_VIEWS = re.compile(r"/v1/tasks(/[^/]+(/versions/[^/]+)?)?/?")
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_CALLER = "bicameral.caller"


@dataclass(frozen=True)
class Caller:
    id: str | None
    """The same for all requests with one key. None on a server without keys."""
    is_admin: bool
    is_foreign: bool = False
    """On a server without keys: whether it is another host or site, which may see no row."""


_ANONYMOUS = Caller(id="anonymous", is_admin=False)
"""Whoever has none of the server's keys. With admin keys alone, they may still ask questions."""


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope[_CALLER]
    return caller


def is_admin(request: Request) -> bool:
    """True for an admin key, and for every caller of a server without keys."""
    return caller_of(request).is_admin


def _key_in(headers: Headers) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    # Anthropic's clients send the key in a header of their own.
    return token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")


def _digest(key: str) -> bytes:
    """Digests are compared, so that not even a key's length shows in the time taken."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _is_among(key: str, digests: Sequence[bytes]) -> bool:
    return sum(hmac.compare_digest(_digest(key), digest) for digest in digests) > 0


def _needs_admin(method: str, path: str) -> bool:
    """All of the task routes but those that are known to change nothing and to show no row."""
    is_view = method == "GET" and _TASK_VIEWS.fullmatch(path)
    return path.startswith(("/v1/tasks", "/v1/erase")) and not is_view


class AuthMiddleware:
    def __init__(
        self, app: ASGIApp, keys: Sequence[str], admin_keys: Sequence[str], origins: Sequence[str]
    ) -> None:
        self._app = app
        self._digests = list(map(_digest, keys))
        self._admin_digests = list(map(_digest, admin_keys))
        self._origins = origins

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
        scope[_CALLER] = caller = self._caller(headers)
        refusal = None
        if path not in _OPEN_PATHS:
            refusal = self._error_for(caller, headers, scope["method"], path)
        app = error_response(path, refusal) if refusal else self._app
        await app(scope, receive, send_with_id)

    def _caller(self, headers: Headers) -> Caller:
        if not (self._digests or self._admin_digests):
            return Caller(id=None, is_admin=True, is_foreign=self._foreign(headers) is not None)
        key = _key_in(headers)
        if key and _is_among(key, self._admin_digests):
            return Caller(id=_digest(key).hex(), is_admin=True)
        if key and _is_among(key, self._digests):
            return Caller(id=_digest(key).hex(), is_admin=False)
        return _ANONYMOUS

    def _error_for(
        self, caller: Caller, headers: Headers, method: str, path: str
    ) -> BicameralError | None:
        needs_admin = _needs_admin(method, path)
        guarded = needs_admin or path == "/v1/feedback"
        if not (self._digests or self._admin_digests):
            return self._foreign(headers) if guarded else None
        if caller.is_admin or not (self._digests or guarded):
            return None
        if not _key_in(headers):
            return Unauthorized("this server needs an API key, as Authorization: Bearer KEY")
        if caller is _ANONYMOUS:
            return Unauthorized("the API key is not one of this server's")
        if needs_admin:
            state = "" if self._admin_digests else ", and the server has none"
            return Forbidden(f"this route needs one of {ADMIN_KEYS_VARIABLE}{state}")
        return None

    def _foreign(self, headers: Headers) -> Forbidden | None:
        """With no keys, a web page could reach this server through its visitor's browser."""
        host, origin = headers.get("host", ""), headers.get("origin")
        remedy = f"to allow it, set {ADMIN_KEYS_VARIABLE} and send one of them"
        if not _LOOPBACK_HOST.fullmatch(host):
            return Forbidden(f"without a key, this route is for localhost only; {remedy}", "Host")
        if origin not in (None, f"http://{host}", f"https://{host}", *set(self._origins) - {"*"}):
            return Forbidden(f"without a key, this route refuses other sites; {remedy}", "Origin")
        return None
