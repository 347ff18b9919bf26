"""Finding our settings in a Ray Serve config file."""

from pathlib import Path
from typing import Any

import yaml

from bicameral.errors import ConfigError

USUAL_CONFIG = Path("serve_config.yaml")
_BUILDER = "deployments.app:build"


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


def application_args(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The `args` of each application that is ours."""
    applications = [app for app in document.get("applications") or [] if isinstance(app, dict)]
    found = [app.get("args") or {} for app in applications if app.get("import_path") == _BUILDER]
    if not found:
        raise ConfigError(f"none has the import_path {_BUILDER}", "applications")
    return found
