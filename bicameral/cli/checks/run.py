"""Runs the doctor's checks in order, for this machine or for a running server."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil

from bicameral.api.check_config import checked_config
from bicameral.backend.output_capture import captured_output
from bicameral.cli.checks import machine
from bicameral.cli.checks.requests import CheckClient
from bicameral.cli.checks.result import CheckResult, Status, failed
from bicameral.cli.checks.server import Reference, ServerChecks
from bicameral.client import AsyncClient
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config, http_options
from bicameral.config.server import Config
from bicameral.errors import BadRequest, BicameralError


def check_machine(path: Path | None, source: str | None) -> Iterator[CheckResult]:
    try:
        gpus = machine.find_gpus()
        yield machine.check_driver(gpus)
    except OSError as error:
        gpus = []
        yield failed("driver", str(error), "Reinstall the driver, or reboot after its upgrade")
    cpu_build = machine.is_cpu_build()
    yield machine.check_cuda(gpus, cpu_build)
    try:
        document = choose_config(path, source)
        configs = [checked_config(args) for args in application_args(document)]
    except BicameralError as error:
        yield failed("config", str(error), "docs/configuration.md has every key")
        return
    yield CheckResult("config", "ok", "every key and file is in order")
    models = [(config, model) for config in configs for model in config.models]
    yield machine.check_compiler(not cpu_build, not all(model.eager_on_cpu for _, model in models))
    http = http_options(document)
    yield from machine.check_ports(http["host"], http["port"])
    all_needs: list[machine.MemoryNeeds] = []
    for config, model in models:
        for result in _check_model(config, model, all_needs):
            yield replace(result, model=model.name)
    if cpu_build and all_needs:
        yield machine.check_host_memory(all_needs, psutil.virtual_memory().available)
    for needs in all_needs if gpus and not cpu_build else ():
        yield replace(machine.check_gpu_memory(needs, gpus), model=needs.model.name)


def _check_model(
    config: Config, model: ModelConfig, all_needs: list[machine.MemoryNeeds]
) -> Iterator[CheckResult]:
    """Runs all of an Engine's checks that come before the weights, and notes what it will need."""
    from bicameral.cli.checks.model_files import check_access

    result, checkpoint = check_access(model)
    yield result
    if checkpoint is None:
        return
    try:
        # One model's variables must not reach the next.
        with captured_output(lambda _: None, show=False), patch.dict(os.environ):
            from bicameral.backend.engine import VllmEngine

            engine = VllmEngine(model, config.media)
    except (BicameralError, ImportError) as error:
        yield failed("engine", str(error), "Correct that setting, or the installation")
        return
    family = f", as a {engine.spec.profile.family.name} model" if engine.spec else ""
    yield CheckResult("engine", "ok", f"vLLM takes its settings{family}")
    all_needs.append(machine.MemoryNeeds(model, *engine.memory_needs(checkpoint)))


async def check_server(
    url: str,
    name: str | None,
    reference: bool,
    tolerance: float | None,
    think_tokens: int,
    report: Callable[[CheckResult], None],
) -> None:
    async with AsyncClient(url, concurrency=8) as client:
        try:
            status = await client.get("/v1/status", {})
        except BicameralError as error:
            report(failed("server", str(error), "Check --url and BICAMERAL_API_KEYS"))
            return
        if down := [one["model"] or one["name"] for one in status["deployments"] if one["down"]]:
            detail = f"not serving: {', '.join(down)}"
            report(failed("server", detail, "The server's log has the cause"))
            return
        report(CheckResult("server", "ok", "every deployment is up"))
        served = [one["model"] for one in status["deployments"] if one["model"]]
        for model in [name] if name else served:
            try:
                info = await client.get("/v1/decide/info", {"model": model})
            except BicameralError as error:
                # Among all models, one that embeds or transcribes is no fault.
                outcome: Status = (
                    "skip" if name is None and isinstance(error, BadRequest) else "fail"
                )
                report(CheckResult("decisions", outcome, error.message, model=model))
                continue
            listed = {one["id"]: one for one in (await client.get("/v1/models", {}))["data"]}
            load = partial(_load_reference, listed[info["model"]].get("root", model))
            checks = ServerChecks(CheckClient(client, info["model"], info), tolerance, think_tokens)
            async for result in checks.run(load if reference else None):
                report(result)


def _load_reference(source: str) -> Reference:
    from bicameral.cli.checks.reference import TransformersReference

    return TransformersReference(source)
