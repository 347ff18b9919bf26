"""The `bicameral` command."""

import sys
from importlib.metadata import version
from importlib.util import find_spec
from io import TextIOWrapper
from typing import Annotated

import typer

from bicameral.cli import data, directions, learning, tasks
from bicameral.cli.backup import backup
from bicameral.cli.calibrate import calibrate
from bicameral.cli.decide import decide
from bicameral.cli.doctor import doctor
from bicameral.cli.env import env
from bicameral.cli.evaluate import evaluate
from bicameral.cli.fit import fit
from bicameral.cli.init import init
from bicameral.cli.repeated_flags import refuse_repeated_flags
from bicameral.cli.serve import serve
from bicameral.errors import BicameralError

_EVAL_COMMANDS = ("eval", "calibrate")
_EVAL_PACKAGES = ("pyarrow", "matplotlib")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)
app.command()(init)
app.command()(env)
app.command()(doctor)
app.command()(decide)
app.command("eval")(evaluate)
app.command()(calibrate)
app.command()(fit)
app.command()(backup)
app.command()(data.erase)
tasks.app.add_typer(data.app)
tasks.app.add_typer(learning.app)
app.add_typer(tasks.app, name="tasks")
app.add_typer(directions.app, name="directions")
refuse_repeated_flags(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bicameral {version('bicameral')}")
        raise typer.Exit


@app.callback()
def bicameral(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typed decisions and the OpenAI API, from one vLLM engine."""


def _extra_for(command: str, package: str) -> str:
    """The smallest install with which this command finds this package, and all else it needs."""
    if package == "vllm":
        return "bicameral[cpu] or bicameral[gpu]"
    if command in _EVAL_COMMANDS or package in _EVAL_PACKAGES:
        return "bicameral[eval]"
    return "bicameral[server]"


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    try:
        app()
    except BicameralError as error:
        sys.exit(f"bicameral: {error}")
    except ModuleNotFoundError as error:
        # A command imports what its extra brings only once it runs.
        package = (error.name or "").partition(".")[0]
        if not package or find_spec(package):
            raise
        extra = _extra_for(sys.argv[1], package)
        sys.exit(f"bicameral: this needs {package}, which is not installed; install {extra}")
