"""`bicameral directions`."""

import typer

from bicameral.cli.directions import extract, probe, sweep

app = typer.Typer(no_args_is_help=True, help="Make steering directions and probes, and try them.")
for command in (extract.extract, probe.probe, sweep.sweep):
    app.command()(command)
