"""Serves the console's files. They hold no secret, so they come ahead of the API key."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from bicameral.api.error_handlers import route_path

_PATH = "/console"
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Console:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._files = StaticFiles(packages=[("bicameral", "console")])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own = await self._response(scope) if scope.get("method") == "GET" else None
        await (own or self._app)(scope, receive, send)

    async def _response(self, scope: Scope) -> Response | None:
        path = route_path(scope)
        from_browser = path in ("", "/") and "text/html" in Headers(scope=scope).get("accept", "")
        if from_browser or path == f"{_PATH}/":
            return RedirectResponse(scope.get("root_path", "") + _PATH)
        if not f"{path}/".startswith(f"{_PATH}/"):
            return None
        try:
            response = await self._files.get_response(path[len(_PATH) + 1 :] or "index.html", scope)
        except HTTPException:
            return None
        response.headers.update(_HEADERS)
        return response
