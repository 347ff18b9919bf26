"""`serve run` with a watcher: says when the graph is ready, and stops if it cannot start.

Run by `bicameral serve`, which first sets the variables that Ray reads at import.
"""

import signal
import sys
import time
from pathlib import Path

import ray
import yaml
from ray import serve
from ray.serve.schema import ApplicationStatus, HTTPOptionsSchema
from ray.serve.scripts import run

from deployments.census import dashboard_url
from deployments.front import fast_front

_POLL_SECONDS = 0.5


def main(config_path: str, *options: str) -> int:
    document = yaml.safe_load(Path(config_path).read_bytes())
    http = HTTPOptionsSchema(**document["http_options"])
    host = f"[{http.host}]" if ":" in http.host else http.host
    url = f"{'https' if http.ssl_certfile else 'http'}://{host}:{http.port}"
    with fast_front(http):
        return _run(config_path, url, *options)


def _run(config_path: str, url: str, *options: str) -> int:
    # A shell that starts this with & makes it ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run([config_path, "--non-blocking", *options], standalone_mode=False)
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        if failure := _await_start():
            print(f"Bicameral could not start.\n{failure}", file=sys.stderr)
            return 1
        print(
            f"Bicameral is ready on {url} (console: {url}/console, {_where_to_watch()})", flush=True
        )
        while True:
            signal.pause()
    except KeyboardInterrupt:
        return 0
    finally:
        # Ctrl-C under make arrives twice, and the second must not cut the shutdown short.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.SIG_IGN)
        if ray.is_initialized():
            serve.shutdown()
            ray.shutdown()


def _where_to_watch() -> str:
    own = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == own)
    metrics = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
    return f"dashboard: {dashboard_url()}, metrics: {metrics}"


def _await_start() -> str | None:
    """Why the graph failed, or None once it runs."""
    while True:
        applications = serve.status().applications.values()
        for application in applications:
            if application.status == ApplicationStatus.DEPLOY_FAILED:
                causes = [deployment.message for deployment in application.deployments.values()]
                return "\n".join(filter(None, [application.message, *causes]))
        if applications and all(app.status == ApplicationStatus.RUNNING for app in applications):
            serve.context._get_global_client().wait_for_proxies_serving()
            return None
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
