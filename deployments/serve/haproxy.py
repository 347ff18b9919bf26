"""Puts Ray's HAProxy in place of its Python proxy, which takes most of the graph's time."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ray.serve._private import constants, haproxy_templates
from ray.serve._private.haproxy import get_haproxy_binary, haproxy_metrics_auth_required
from ray.serve.schema import HTTPOptionsSchema

from bicameral.backend.patching import require
from bicameral.config.environment import free_port
from bicameral.errors import ConfigError
from deployments.serve import haproxy_exec, starting

_SWITCH = "RAY_SERVE_ENABLE_HA_PROXY"
_REACHABLE_HOSTS = ("127.0.0.1", "localhost", "0.0.0.0")
"""HAProxy calls the Router on loopback, and the Router listens where the API does."""
_FILES = {
    "CONFIG_FILE_LOC": "haproxy.cfg",
    "SOCKET_PATH": "admin.sock",
    "EXPORTER_SOCKET_PATH": "exporter.sock",
    "METRICS_SOCKET_PATH": "metrics.sock",
    "SERVER_STATE_BASE": "",
    "SERVER_STATE_FILE": "server-state",
}
_TEMP = "/tmp"  # Short, to fit the name of a socket.
_DAY = 24 * 3600


@contextmanager
def use_haproxy(http: HTTPOptionsSchema) -> Iterator[None]:
    """Acts on a Ray that is started inside it. Variables that are set keep their values."""
    if os.environ.setdefault(_SWITCH, str(int(_is_usable(http)))) != "1":
        yield
        return
    # A private folder, because its admin socket is open to every user.
    with TemporaryDirectory(prefix="bicameral-", dir=_TEMP, ignore_cleanup_errors=True) as folder:
        os.environ["RAY_SERVE_HAPROXY_BINARY_PATH"] = _wrapper(Path(folder))
        variables = {f"HAPROXY_{name}": f"{folder}/{file}" for name, file in _FILES.items()}
        variables |= {
            "HAPROXY_METRICS_PORT": str(free_port()),
            "FALLBACK_PROXY_HTTP_PORT": str(free_port()),
            # It reloads when Routers come or go, and would cut what is open after two minutes.
            "HAPROXY_HARD_STOP_AFTER_S": str(_DAY),
            # There is no external load balancer to wait for when a Router stops.
            "DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "2",
        }
        for name, value in variables.items():
            require(constants, f"RAY_SERVE_{name}")
            os.environ.setdefault(f"RAY_SERVE_{name}", value)
        yield


def _is_usable(http: HTTPOptionsSchema) -> bool:
    return (
        # Without Ray's token, HAProxy's statistics would be open on every interface.
        haproxy_metrics_auth_required()
        and http.host in _REACHABLE_HOSTS
        # Ray's template for it has neither.
        and not (http.ssl_certfile or http.root_path)
        and not os.statvfs(_TEMP).f_flag & os.ST_NOEXEC
    )


def _wrapper(folder: Path) -> str:
    """Runs HAProxy with -dS. With Ray's TCP splicing, it can miss that a client has hung up."""
    if haproxy_exec.LAST_RULE not in require(haproxy_templates, "HAPROXY_CONFIG_TEMPLATE"):
        raise ConfigError("HAProxy's template has changed; install the Ray that Bicameral asks for")
    python = [sys.executable, "-IS", haproxy_exec.__file__]
    command = [*python, starting.HAPROXY_RULE, get_haproxy_binary(), "-dS"]
    script = folder / "haproxy"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o700)
    return str(script)
