"""Follows Serve's applications until they run or fail, and says how it went."""

import ipaddress
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray.serve._private import api
from ray.serve._private.common import DeploymentStatus
from ray.serve._private.constants import HTTP_PROXY_TIMEOUT
from ray.serve.context import _get_global_client
from ray.serve.schema import ApplicationStatus, ApplicationStatusOverview, HTTPOptionsSchema

from bicameral.backend.patching import patched
from bicameral.config.environment import api_keys
from deployments.serve.replica_status import dashboard_url

_POLL_SECONDS = 0.5
_FOR_TASKS = {"Router", "Encoder", "TaskRegistry"}
_OUR_ERROR = re.compile(r"^bicameral\.errors\.\w+: (.+(?:\n.+)*)", re.MULTILINE)


@contextmanager
def proxies_awaited_last() -> Iterator[None]:
    """A Serve that is started inside this builds the graph while its proxies start, not after.

    Leaving it waits for the proxies, and raises if one has failed.
    """
    starting: list[Any] = []

    def create(*args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
        controller, proxies = original(*args, **kwargs)
        starting.extend(proxies)
        return controller, []

    with patched(api, "_create_controller_and_proxy_refs", create, ["http_options"]) as original:
        yield
    if starting:
        ray.get(starting, timeout=HTTP_PROXY_TIMEOUT)


def await_start(
    on_tasks: Callable[[], None], on_poll: Callable[[], None] = lambda: None
) -> str | None:
    """Why the graph failed, or None once it runs.

    `on_tasks` is called once, if the encoder's tasks can be asked before that.
    """
    announced = False
    while True:
        applications = serve.status().applications.values()
        for application in applications:
            if application.status == ApplicationStatus.DEPLOY_FAILED:
                causes = [deployment.message for deployment in application.deployments.values()]
                return cause_of("\n".join(filter(None, [application.message, *causes])))
        if applications and all(app.status == ApplicationStatus.RUNNING for app in applications):
            _get_global_client().wait_for_proxies_serving()
            return None
        if not announced and any(map(_has_tasks_before_models, applications)):
            _get_global_client().wait_for_proxies_serving()
            on_tasks()
            announced = True
        on_poll()
        time.sleep(_POLL_SECONDS)


def _has_tasks_before_models(application: ApplicationStatusOverview) -> bool:
    found = application.deployments
    healthy = {name for name, one in found.items() if one.status == DeploymentStatus.HEALTHY}
    return healthy.issuperset(_FOR_TASKS) and len(healthy) < len(found)


def cause_of(report: str) -> str:
    """The message of our own error if Serve's traceback holds one, or else the whole report."""
    found = _OUR_ERROR.findall(report)
    return str(found[-1]).strip() if found else report


def _url(http: HTTPOptionsSchema) -> str:
    host = f"[{http.host}]" if ":" in http.host else http.host
    return f"{'https' if http.ssl_certfile else 'http'}://{host}:{http.port}"


def tasks_line(http: HTTPOptionsSchema) -> str:
    return f"the encoder's tasks can be asked on {_url(http)}"


def ready_line(http: HTTPOptionsSchema) -> str:
    url = _url(http)
    own = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == own)
    metrics = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
    places = f"console: {url}/console, dashboard: {dashboard_url()}, metrics: {metrics}"
    return f"Bicameral is ready on {url} ({places})"


def exposure_warning(host: str) -> str | None:
    if is_loopback(host) or api_keys():
        return None
    return (
        f"Warning: anyone who can reach {host} can use this server. "
        "Set BICAMERAL_API_KEYS, or set http_options.host to 127.0.0.1."
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
