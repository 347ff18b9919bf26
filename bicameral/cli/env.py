"""`bicameral env`."""

import shlex
from typing import Annotated

import typer

from bicameral.config.environment import set_local_environment, variables


def env(
    cluster: Annotated[bool, typer.Option(help="Let the node be reached by others.")] = False,
) -> None:
    """Print the variables for a Ray that you start yourself, as shell commands."""
    set_local_environment()
    for name, value in variables(loopback=not cluster).items():
        print(f"export {name}={shlex.quote(value)}")
