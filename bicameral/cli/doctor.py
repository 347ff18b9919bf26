"""`bicameral doctor`."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import psutil
import typer

from bicameral.cli.config_file import application_args, chosen_config, http_options
from bicameral.cli.questions import AsJson
from bicameral.config import Config, ModelConfig
from bicameral.errors import BadRequest, BicameralError
from bicameral.jobs.doctor import machine
from bicameral.jobs.doctor.finding import Finding
from bicameral.jobs.doctor.requests import Requests
from bicameral.jobs.doctor.server import Reference, ServerChecks
from bicameral.offline.client import Client
from bicameral.output_capture import captured_output
from bicameral.preflight import checked_config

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
    given = {
        "--reference": reference or None,
        "--tolerance": tolerance,
        "--think-tokens": think_tokens,
    }
    for flag in (flag for flag, value in given.items() if value is not None and url is None):
        raise BadRequest("needs --url", flag)
    if url is not None and config:
        raise BadRequest("a running server has its own config; leave the file out", "--url")
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            print(finding.line(), flush=True)

    if url is None:
        for finding in check_machine(config, model):
            report(finding)
    else:
        asyncio.run(
            check_server(url, model, reference, tolerance, think_tokens or _THINK_TOKENS, report)
        )
    passed = all(finding.status != "fail" for finding in findings)
    if as_json:
        print(json.dumps({"ok": passed, "checks": list(map(asdict, findings))}))
    raise typer.Exit(0 if passed else 1)


def check_machine(path: Path | None, source: str | None) -> Iterator[Finding]:
    try:
        gpus = machine.find_gpus()
        yield machine.check_driver(gpus)
    except OSError as error:
        gpus = []
        yield Finding(
            "driver", "fail", str(error), "Reinstall the driver, or reboot after its upgrade"
        )
    cpu_build = machine.is_cpu_build()
    yield machine.check_cuda(gpus, cpu_build)
    try:
        document = chosen_config(path, source)
        configs = [checked_config(args) for args in application_args(document)]
    except BicameralError as error:
        yield Finding("config", "fail", str(error), "docs/configuration.md has every key")
        return
    yield Finding("config", "ok", "every key and file is in order")
    models = [(config, model) for config in configs for model in config.models]
    yield machine.check_compiler(not cpu_build, not all(model.eager_on_cpu for _, model in models))
    http = http_options(document)
    yield from machine.check_ports(http["host"], http["port"])
    footprints: list[machine.Footprint] = []
    for config, model in models:
        for finding in _check_model(config, model, footprints):
            yield replace(finding, model=model.name)
    if cpu_build and footprints:
        yield machine.check_host_memory(footprints, psutil.virtual_memory().available)
    for footprint in footprints if gpus and not cpu_build else ():
        yield replace(machine.check_gpu_memory(footprint, gpus), model=footprint.model.name)


def _check_model(
    config: Config, model: ModelConfig, footprints: list[machine.Footprint]
) -> Iterator[Finding]:
    """Runs all of an Engine's checks that come before the weights, and notes what it will need."""
    from bicameral.jobs.doctor.model_files import check_access

    finding, checkpoint = check_access(model)
    yield finding
    if checkpoint is None:
        return
    try:
        # One model's variables must not reach the next.
        with captured_output(lambda _: None, show=False), patch.dict(os.environ):
            from bicameral.backend.engine import VllmEngine

            engine = VllmEngine(model, config.media)
    except (BicameralError, ImportError) as error:
        yield Finding("engine", "fail", str(error), "Correct that setting, or the installation")
        return
    family = f", as a {engine.card.profile.family.name} model" if engine.card else ""
    yield Finding("engine", "ok", f"vLLM takes its settings{family}")
    footprints.append(machine.Footprint(model, *engine.memory_needs(checkpoint)))


async def check_server(
    url: str,
    name: str | None,
    reference: bool,
    tolerance: float | None,
    think_tokens: int,
    report: Callable[[Finding], None],
) -> None:
    async with Client(url, concurrency=8) as client:
        try:
            status = await client.get("/v1/status", {})
        except BicameralError as error:
            report(Finding("server", "fail", str(error), "Check --url and BICAMERAL_API_KEYS"))
            return
        if down := [one["model"] or one["name"] for one in status["deployments"] if one["down"]]:
            report(
                Finding(
                    "server",
                    "fail",
                    f"not serving: {', '.join(down)}",
                    "The server's log has the cause",
                )
            )
            return
        report(Finding("server", "ok", "every deployment is up"))
        for model in (
            [name] if name else [one["model"] for one in status["deployments"] if one["model"]]
        ):
            try:
                info = await client.get("/v1/decide/info", {"model": model})
            except BicameralError as error:
                # Among all models, one that embeds or transcribes is no fault.
                harmless = name is None and isinstance(error, BadRequest)
                report(
                    Finding("decisions", "skip" if harmless else "fail", error.message, model=model)
                )
                continue
            listed = {one["id"]: one for one in (await client.get("/v1/models", {}))["data"]}
            load = partial(_load_reference, listed[info["model"]].get("root", model))
            checks = ServerChecks(Requests(client, info["model"], info), tolerance, think_tokens)
            async for finding in checks.run(load if reference else None):
                report(finding)


def _load_reference(source: str) -> Reference:
    from bicameral.jobs.doctor.reference import TransformersReference

    return TransformersReference(source)
