"""Checks a request's fields, and names the first that is wrong."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bicameral.errors import BadRequest

M = TypeVar("M", bound=BaseModel)


def validate(shape: type[M], fields: dict[str, Any]) -> M:
    """A null field counts as one left out."""
    try:
        return shape.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise BadRequest.at(fault["loc"], message) from None
