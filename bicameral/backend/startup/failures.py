"""Turns vLLM's failures into errors that give the cause, in the words of our config."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

from bicameral.backend.output_capture import captured_output
from bicameral.errors import BicameralError, ConfigError, EngineLost

_OWN_KEYS = {
    "model": "source",
    "served_model_name": "name",
    "allowed_media_domains": "media.allowed_hosts",
}
_FLAG = re.compile(r"(?<![\w-])--([a-z][\w-]*)|`(\w+_\w+)`")
_EXCEPTION = re.compile(r"(?:^|[\])] )(?:\w+\.)*(\w*(?:Error|Exception)): (.+)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PARENT_REPORT = re.compile(r"initialization failed|See root cause|See stack trace", re.IGNORECASE)
"""What a parent process says of a child that failed."""
_KEPT_LINES = 2000


def with_config_keys(message: str) -> str:
    """Spells each of vLLM's flags as the key that sets it: `--dtype` becomes `engine.dtype`."""

    def key(found: re.Match[str]) -> str:
        name = (found[1] or found[2]).replace("-", "_")
        return _OWN_KEYS.get(name, f"engine.{name}") if name in _flag_names() else found[0]

    return _FLAG.sub(key, message)


@contextmanager
def startup_errors() -> Iterator[None]:
    """Finds why a start failed in the log of vLLM's processes, because vLLM does not raise it."""
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    try:
        with captured_output(lines.append, show=True):
            yield
    except Exception as error:
        died = isinstance(error, EngineLost) or _PARENT_REPORT.search(str(error))
        if isinstance(error, BicameralError) and not died:
            raise
        cause = logged_cause(list(lines)) if died else _error_text(error)
        raise ConfigError(with_config_keys(cause)) from error


def logged_cause(lines: list[str]) -> str:
    for line in reversed(lines):
        found = _EXCEPTION.search(_COLOUR.sub("", line))
        if found and " WARNING " not in line and not _PARENT_REPORT.search(line):
            kind, message = found.groups()
            return message if kind in ("ConfigError", "ValueError") else f"{kind}: {message}"
    return "the engine's process ended without a message, which usually means that memory ran out"


def _error_text(error: Exception) -> str:
    if faults := getattr(error, "errors", None):  # vLLM's config classes are pydantic's.
        return "; ".join(
            f"engine.{fault['loc'][0]}: {fault['msg']}"
            if fault["loc"]
            else fault["msg"].removeprefix("Value error, ")
            for fault in faults()
        )
    plain = isinstance(error, ValueError | OSError)
    return str(error) if plain else f"{type(error).__name__}: {error}"


@cache
def _flag_names() -> frozenset[str]:
    return frozenset(action.dest for action in make_arg_parser(FlexibleArgumentParser())._actions)
