"""The `bicameral` command."""

import sys

import typer

from bicameral.cli import directions
from bicameral.cli.serve import serve
from bicameral.errors import BicameralError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)
app.add_typer(directions.app, name="directions")


@app.callback()
def bicameral() -> None:
    """Typed decisions and the OpenAI API, from one vLLM engine."""


def main() -> None:
    try:
        app()
    except BicameralError as error:
        sys.exit(f"bicameral: {error}")
