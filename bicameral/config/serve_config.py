"""Finding our settings in a Ray Serve config file."""

import sys
from pathlib import Path
from typing import Any

import yaml

from bicameral.config.starter import config_text
from bicameral.errors import ConfigError

DEFAULT_CONFIG = Path("serve_config.yaml")
_BUILDER = "deployments.app:build"


def choose_config(
    path: Path | None, source: str | None = None, no_model: bool = False
) -> dict[str, Any]:
    """The file that is named, or else the usual one, or else what `bicameral init` would write."""
    if path and source is not None:
        raise ConfigError(f"set the model in {path}, or leave the file out", "--model")
    if path and no_model:
        raise ConfigError(f"remove the models from {path}, or leave the file out", "--no-model")
    if path or (source is None and not no_model and DEFAULT_CONFIG.exists()):
        return read_config(path or DEFAULT_CONFIG)
    document: dict[str, Any] = yaml.safe_load(config_text(source, no_model))
    if DEFAULT_CONFIG.exists():
        flag = "--no-model" if no_model else "--model"
        print(f"With {flag}, {DEFAULT_CONFIG} is not read.", file=sys.stderr)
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
