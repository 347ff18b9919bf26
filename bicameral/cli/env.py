"""`bicameral env`."""

import shlex
from typing import Annotated

import typer

from bicameral.environment import stay_local, variables


def env(
    cluster: Annotated[bool, typer.Option(help="Let the node be reached by others.")] = False,
) -> None:
    """Print the variables for a Ray that you start yourself, as shell commands."""
    stay_local()
    for name, value in variables(loopback=not cluster).items():
        print(f"export {name}={shlex.quote(value)}")
