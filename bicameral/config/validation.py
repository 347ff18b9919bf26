"""Validates request fields and JSON files with pydantic, and names the first bad field."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from bicameral.errors import BadRequest, ConfigError, field_path

M = TypeVar("M", bound=BaseModel)


class FileSchema(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


F = TypeVar("F", bound=FileSchema)


def validate(shape: type[M], fields: dict[str, Any]) -> M:
    """A null field counts as one left out."""
    try:
        return shape.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise BadRequest.at(fault["loc"], message) from None


def load_file(shape: type[F], path: Path, key: str) -> F:
    try:
        raw = path.read_bytes()
        # The JSON module's sniffing covers byte-order marks and UTF-16.
        return shape.model_validate(json.loads(raw))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", key) from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = field_path(fault["loc"])
        raise ConfigError(f"{path}: {where} {fault['msg']}", key) from None
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}", key) from None
