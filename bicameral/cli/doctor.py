"""`bicameral doctor`."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli.checks.result import CheckResult
from bicameral.cli.checks.run import check_server
from bicameral.cli.options import AsJson, NoModel
from bicameral.errors import BadRequest

_THINK_TOKENS = 2048


def doctor(
    config: Annotated[
        Path | None, typer.Argument(help="The config to check this machine for. As for `serve`.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="Check this running server instead.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="As for `serve`. With --url: one of its models, in place of all."),
    ] = None,
    no_model: NoModel = False,
    reference: Annotated[
        bool, typer.Option(help="With --url: load each model here too, and compare.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0, help="With --url: for log-probabilities. Default: 0.001 in float32, else 0.25."
        ),
    ] = None,
    think_tokens: Annotated[
        int | None,
        typer.Option(min=1, help=f"With --url: the longest thought. Default: {_THINK_TOKENS}."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine and a config, or the answers of a running server."""
    given = {"reference": reference or None, "tolerance": tolerance, "think-tokens": think_tokens}
    for flag, value in given.items():
        if value is not None and url is None:
            raise BadRequest("needs --url", f"--{flag}")
    if url is not None and no_model:
        raise BadRequest("has no effect with --url", "--no-model")
    if url is not None and config:
        raise BadRequest("a running server has its own config; leave the file out", "--url")
    results: list[CheckResult] = []

    def report(result: CheckResult) -> None:
        results.append(result)
        if not as_json:
            print(result.line(), flush=True)

    if url is None:
        # This needs the server extra, and the checks of a running server do not.
        from bicameral.cli.checks.before_start import check_machine

        for result in check_machine(config, model, no_model):
            report(result)
    else:
        think_tokens = think_tokens or _THINK_TOKENS
        asyncio.run(check_server(url, model, reference, tolerance, think_tokens, report))
    passed = all(result.status != "fail" for result in results)
    if as_json:
        print(json.dumps({"ok": passed, "checks": list(map(asdict, results))}))
    raise typer.Exit(0 if passed else 1)
