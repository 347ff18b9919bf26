"""Serves the console's files. They hold no secret, so they come ahead of the API key."""

from importlib.resources import files

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bicameral.api.error_shapes import route_path

_PATH = "/console"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Console:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._files = {
            f"{_PATH}/{file.name}": (file.read_bytes(), _TYPES[suffix])
            for file in files("bicameral").joinpath("console").iterdir()
            if (suffix := file.name.rpartition(".")[2]) in _TYPES
        }
        self._files[_PATH] = self._files.pop(f"{_PATH}/index.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own = self._response(scope) if scope.get("method") == "GET" else None
        await (own or self._app)(scope, receive, send)

    def _response(self, scope: Scope) -> Response | None:
        path = route_path(scope)
        if path in self._files:
            content, media_type = self._files[path]
            return Response(content, headers=_HEADERS, media_type=media_type)
        from_browser = path in ("", "/") and "text/html" in Headers(scope=scope).get("accept", "")
        if from_browser or path == f"{_PATH}/":
            return RedirectResponse(scope.get("root_path", "") + _PATH)
        return None
