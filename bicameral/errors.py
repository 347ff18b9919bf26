"""The one error family. Each dialect turns it into HTTP in `api/error_shapes.py`."""

from collections.abc import Iterable


class BicameralError(Exception):
    """A failure whose message is safe to show. `param` names the field at fault."""

    status = 500

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param

    def __str__(self) -> str:
        return f"{self.param}: {self.message}" if self.param else self.message


class BadRequest(BicameralError):
    status = 400


class PromptTooLong(BadRequest):
    """The prompt leaves no room in the model's context."""


class NotFound(BicameralError):
    status = 404


class TooLarge(BicameralError):
    status = 413


class EngineFault(BicameralError):
    """The engine did not deliver what a correct answer needs."""


class Unavailable(BicameralError):
    status = 503


class ConfigError(BicameralError):
    """A setting or a file that the server cannot start with."""


def field_path(location: Iterable[str | int]) -> str:
    """Spell a pydantic location as users write it: `models[0].decide.mix`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")
