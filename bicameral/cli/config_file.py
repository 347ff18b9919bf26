"""Finding our settings in a Ray Serve config file."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from bicameral.cli.starter import config_text
from bicameral.errors import ConfigError

USUAL_CONFIG = Path("serve_config.yaml")
_BUILDER = "deployments.app:build"

Source = Annotated[
    str | None,
    typer.Option("--model", help="A Hugging Face name or a folder, in place of the starter model."),
]


def chosen_config(path: Path | None, source: str | None = None) -> dict[str, Any]:
    """The file that is named, or else the usual one, or else what `bicameral init` would write."""
    if path and source is not None:
        raise ConfigError(f"set the model in {path}, or leave the file out", "--model")
    if path or (source is None and USUAL_CONFIG.exists()):
        return read_config(path or USUAL_CONFIG)
    if USUAL_CONFIG.exists():
        print(f"With --model, {USUAL_CONFIG} is not read.", file=sys.stderr)
    document: dict[str, Any] = yaml.safe_load(config_text(source))
    return document


def read_config(path: Path) -> dict[str, Any]:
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


def http_options(document: dict[str, Any]) -> dict[str, Any]:
    """With Serve's defaults."""
    return {"host": "0.0.0.0", "port": 8000, **(document.get("http_options") or {})}


def application_args(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The `args` of each application that is ours."""
    applications = [app for app in document.get("applications") or [] if isinstance(app, dict)]
    found = [app.get("args") or {} for app in applications if app.get("import_path") == _BUILDER]
    if not found:
        raise ConfigError(f"none has the import_path {_BUILDER}", "applications")
    return found
