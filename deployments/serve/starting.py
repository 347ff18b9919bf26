"""Makes Ray's proxies answer 503 until the first Router runs.

By themselves they answer 404 until the graph is built, and then hold each request or answer 500.
"""

import json

from ray.serve._private.proxy import HTTPProxy
from ray.serve._private.proxy_request_response import ASGIProxyRequest
from ray.serve._private.proxy_router import ProxyRouter
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from bicameral.api.error_shapes import openai_error
from bicameral.backend.patching import patch
from bicameral.errors import Unavailable

_STATUS, _BODY = openai_error(Unavailable("the server is starting; try again"))
_RETRY_AFTER = "5"

HAPROXY_RULE = (
    f"http-request return status {_STATUS} content-type application/json "
    f"string '{json.dumps(_BODY)}' hdr retry-after {_RETRY_AFTER}"
)


def patch_proxy() -> None:
    """Run by Ray's Python proxy as it starts: RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH."""

    async def respond(proxy: HTTPProxy, scope: Scope, receive: Receive, send: Send) -> None:
        request = ASGIProxyRequest(scope=scope, receive=receive, send=send)
        is_rays_own = request.is_health_request or request.is_route_request
        if (
            scope["type"] == "http"
            and not is_rays_own
            and _is_starting(proxy.proxy_router, request)
        ):
            reply = JSONResponse(_BODY, _STATUS, {"retry-after": _RETRY_AFTER})
            await reply(scope, receive, send)
        else:
            await original(proxy, scope, receive, send)

    original = patch(HTTPProxy, "__call__", respond, ["scope", "receive", "send"])


def _is_starting(routes: ProxyRouter, request: ASGIProxyRequest) -> bool:
    """Once a Router has run, this stays false, and a request waits for a lost one's successor."""
    if (match := routes.match_route(request.route_path)) is None:
        return not routes.endpoints
    _, handle, _ = match
    # Another application may be scaled to zero, and then needs the request to wake it.
    return handle.deployment_name == "Router" and not handle.running_replicas_populated()
