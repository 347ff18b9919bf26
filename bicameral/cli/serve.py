"""`bicameral serve`."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from bicameral.environment import stay_local
from bicameral.errors import ConfigError
from bicameral.preflight import checked_config

_BUILDER = "deployments.app:build"


def serve(
    config: Annotated[Path, typer.Argument(help="A Ray Serve config.")] = Path("serve_config.yaml"),
) -> None:
    """Check the config, run the graph on this machine, and say when it is ready."""
    document = _read(config)
    applications = document.get("applications") or []
    ours = [
        app for app in applications if isinstance(app, dict) and app.get("import_path") == _BUILDER
    ]
    if not ours:
        raise ConfigError(f"none has the import_path {_BUILDER}", "applications")
    for application in ours:
        checked_config(application.get("args") or {})
    http = document.get("http_options") or {}
    host, port = http.get("host", "0.0.0.0"), http.get("port", 8000)  # Serve's defaults.
    _check_free(host, port)
    stay_local()
    command = [sys.executable, "-m", "deployments.launch", str(config), f"http://{host}:{port}"]
    os.execv(sys.executable, command)


def _read(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8, which Ray Serve needs") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not YAML: {error}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} is not a Ray Serve config")
    return document


def _check_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, TypeError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}", "http_options") from None
