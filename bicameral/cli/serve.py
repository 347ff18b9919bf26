"""`bicameral serve`."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli.config_file import USUAL_CONFIG, application_args, read_config
from bicameral.environment import stay_local
from bicameral.errors import ConfigError
from bicameral.preflight import checked_config


def serve(
    config: Annotated[Path, typer.Argument(help="A Ray Serve config.")] = USUAL_CONFIG,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="For Prometheus. By default a free one.")
    ] = None,
) -> None:
    """Check the config, run the graph on this machine, and say when it is ready."""
    document = read_config(config)
    for args in application_args(document):
        checked_config(args)
    http = document.get("http_options") or {}
    host, port = http.get("host", "0.0.0.0"), http.get("port", 8000)  # Serve's defaults.
    _check_free(host, port, "http_options")
    if metrics_port:
        _check_free("127.0.0.1", metrics_port, "--metrics-port")
    stay_local()
    command = [sys.executable, "-m", "deployments.launch", str(config), f"http://{host}:{port}"]
    if metrics_port:
        command += ["--metrics-export-port", str(metrics_port)]
    os.execv(sys.executable, command)


def _check_free(host: str, port: int, setting: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, TypeError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}", setting) from None
