"""The names that users' programs rely on. As a script, it prints a new release's names.json."""

import json
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import typer
from pydantic import BaseModel

from bicameral.api.app import create_app
from bicameral.cli.main import app
from bicameral.config.server import Config, parse_config
from deployments.serve import metrics

RELEASES = Path(__file__).parents[1] / "releases"


def commands(command, path="bicameral"):
    """Each command, each of its flags with the values that it offers, and each argument's place."""
    yield path
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"{path} argument {place}" for place in range(1, len(arguments) + 1))
    for option in (one for one in command.params if one not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{path} {flag}"
            yield from (f"{path} {flag} {value}" for value in option.type_descriptor.choices or ())
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def config_keys(annotation, path=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield path + name
            yield from config_keys(field.annotation, f"{path}{name}.")
    for inner in get_args(annotation):
        yield from config_keys(inner, path)


def routes():
    """Each route, and each field of a body that the Router itself reads."""
    document = create_app(parse_config({"models": [{"source": "m"}]}), None).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} ?{one['name']}" for one in operation.get("parameters", ()))
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            yield from (f"{route} {name}" for name in body.get("schema", {}).get("properties", ()))


def metric_names():
    found = []

    def record(name, *arguments):
        found.extend([name, *(f"{name} {label}" for label in arguments[-1])])

    with patch.multiple(metrics, Counter=record, Histogram=record):
        metrics.RayMetrics()
    return found


def current_names():
    found = {
        "commands": commands(typer.main.get_command(app)),
        "config keys": config_keys(Config),
        "routes": routes(),
        "metrics": metric_names(),
    }
    return {kind: sorted(set(names)) for kind, names in found.items()}


if __name__ == "__main__":
    print(json.dumps(current_names(), indent=1))
