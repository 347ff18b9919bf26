"""The one way in which we change the internals of vLLM and Ray.

Python lets code set an attribute that nothing reads any more, or override a method that nothing
calls. After an upgrade that would be a silent fault, so here it stops the start.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from bicameral.errors import ConfigError

C = TypeVar("C", bound=type)


def require(owner: object, name: str, parameters: Sequence[str] = ()) -> Any:
    """The attribute, checked to exist and to take these parameters first."""
    where = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
    if not hasattr(owner, name):
        raise _version_error(f"{where} is gone")
    target = getattr(owner, name)
    if parameters:
        found = [key for key in inspect.signature(target).parameters if key != "self"]
        if found[: len(parameters)] != list(parameters):
            raise _version_error(
                f"{where} takes ({', '.join(found)}), not ({', '.join(parameters)})"
            )
    return target


def patch(owner: object, name: str, value: object, parameters: Sequence[str] = ()) -> Any:
    """Replaces an attribute, and returns the one that was there."""
    original = require(owner, name, parameters)
    setattr(owner, name, value)
    return original


@contextmanager
def patched(
    owner: object, name: str, value: object, parameters: Sequence[str] = ()
) -> Iterator[Any]:
    original = patch(owner, name, value, parameters)
    try:
        yield original
    finally:
        setattr(owner, name, original)


def overrides(**methods: Sequence[str]) -> Callable[[C], C]:
    """For a subclass: its base must have these methods, each with these parameters first."""

    def check(subclass: C) -> C:
        for name, parameters in methods.items():
            require(subclass.__mro__[1], name, parameters)
        return subclass

    return check


def _version_error(problem: str) -> ConfigError:
    return ConfigError(f"{problem}; install the versions of vLLM and Ray that Bicameral asks for")
