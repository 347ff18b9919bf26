"""`bicameral serve`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from bicameral.cli.options import NoModel, Source
from bicameral.config.environment import check_port, check_vllm_installed, set_local_environment
from bicameral.config.serve_config import application_args, choose_config, http_options
from bicameral.config.server import parse_config
from bicameral.errors import ConfigError


def serve(
    config: Annotated[
        Path | None,
        typer.Argument(help="By default serve_config.yaml, or else the starter config."),
    ] = None,
    source: Source = None,
    no_model: NoModel = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="For the API.")] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="For Prometheus. By default a free one.")
    ] = None,
    verbose: Annotated[bool, typer.Option(help="Print all that Ray and vLLM log.")] = False,
) -> None:
    """Check the config, run the graph on this machine, and say when it is ready."""
    document = choose_config(config, source, no_model)
    _check(application_args(document))
    http = http_options(document)
    host, port = http["host"], port or http["port"]
    document["http_options"] = {**http, "port": port}
    check_port(host, port, "http_options")
    if metrics_port:
        check_port("127.0.0.1", metrics_port, "--metrics-port")
    set_local_environment()
    # Without this, Serve would join a cluster that runs here and replace its applications.
    if os.environ.setdefault("RAY_ADDRESS", "local") == "local":
        _drop_redundant_runtime_env(document)
    elif metrics_port:
        raise ConfigError("the cluster at RAY_ADDRESS already has its own", "--metrics-port")
    mode = "verbose" if verbose else "quiet"
    command = [sys.executable, "-m", "deployments.serve.launch", _as_file(document), mode]
    if metrics_port:
        command += ["--metrics-export-port", str(metrics_port)]
    os.execv(sys.executable, command)


def _check(applications: list[dict[str, Any]]) -> None:
    """Raises if a config is wrong, or if what it needs is not installed."""
    if any(parse_config(args).models for args in applications):
        check_vllm_installed()
    # The launcher imports it after `execv`, where no missing extra would be named.
    if find_spec("ray") is None:
        raise ModuleNotFoundError(name="ray")
    from bicameral.api.check_config import checked_config

    for args in applications:
        checked_config(args)


def _drop_redundant_runtime_env(document: dict[str, Any]) -> None:
    """Removes `controller_options` that only set variables which a Ray started here already has.

    With them, Serve's actors cannot take the workers that Ray has ready, and start seconds later.
    """
    match document.get("controller_options"):
        case {"runtime_env": {"env_vars": dict(variables), **rest}, **other} if not rest | other:
            if all(os.environ.get(name) == value for name, value in variables.items()):
                del document["controller_options"]


def _as_file(document: dict[str, Any]) -> str:
    """A file in memory, which outlives `execv` and leaves nothing behind."""
    descriptor = os.memfd_create("serve_config.yaml", flags=0)
    os.write(descriptor, yaml.safe_dump(document, sort_keys=False).encode())
    return f"/proc/self/fd/{descriptor}"
