"""Our exceptions. `api/error_handlers.py` turns them into HTTP replies."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

_LISTED = 20
ENGINE_STOPPED = "the engine has stopped and is being replaced"
TRUNCATE_REMEDY = "truncate_state (a command's --truncate-state) cuts a text to so many characters"


class BicameralError(Exception):
    """A failure whose message is safe to show. `param` names the field at fault."""

    status = 500
    retry_after = 0.0
    """The seconds that the server asks a client to wait, if it knows."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.location: tuple[str | int, ...] = tuple(
            int(step) if step.isdecimal() and len(step) < 10 else step
            for step in re.findall(r"[^.[\]]+", param or "")
        )

    @classmethod
    def at(cls, location: Iterable[str | int], message: str) -> Self:
        """For a field whose path has a caller's own key in it, which may hold any character."""
        error = cls(message, field_path(location := tuple(location)) or None)
        error.location = location
        return error

    def __str__(self) -> str:
        return f"{self.param}: {self.message}" if self.param else self.message


class BadRequest(BicameralError):
    status = 400


class PromptTooLong(BadRequest):
    """The prompt leaves no room in the model's context."""


class Unauthorized(BicameralError):
    status = 401


class Forbidden(BicameralError):
    status = 403


class NotFound(BicameralError):
    status = 404


class Stalled(BicameralError):
    status = 408


class Conflict(BicameralError):
    """The request is well formed, but the task is not in a state that allows it."""

    status = 409


class TooLarge(BicameralError):
    status = 413


class TooMuchText(TooLarge):
    """It is of a whole request, and not of one item in a batch."""


class UnsupportedEncoding(BicameralError):
    status = 415


class Overloaded(BicameralError):
    status = 429


class EngineFault(BicameralError):
    """The engine did not deliver what a correct answer needs."""


class Unavailable(BicameralError):
    status = 503


class EngineLost(Unavailable):
    """A replica's engine has stopped, and another replica may be asked."""

    replica = ""


class ModelChanged(Unavailable):
    """A replica loaded other files than those that the request was prepared with."""


class WeightsNotLoaded(Unavailable):
    """The Engine replica does not have this classifier yet. The Router sends it, and asks again."""


class BadFile(BicameralError):
    """A user's file that cannot be used. The message names the file, and the row if any."""


class ConfigError(BicameralError):
    """A setting or a file that the server cannot start with."""

    def under(self, section: str) -> "ConfigError":
        """The same error, with its key spelled from the top of the config."""
        return ConfigError(self.message, f"{section}.{self.param}" if self.param else section)


def field_path(location: Iterable[str | int]) -> str:
    """Spell a pydantic location as users write it: `models[0].decide.mix`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """Names as an error lists them: the first few, each cut short."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(name[:100] for name in names[:_LISTED]) + more or "none"
