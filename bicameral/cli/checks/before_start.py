"""Runs the doctor's checks of this machine and a config, in order."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from bicameral.api.check_config import checked_config
from bicameral.backend.output_capture import captured_output
from bicameral.cli.checks import machine
from bicameral.cli.checks.model_files import check_access
from bicameral.cli.checks.result import CheckResult, failed
from bicameral.config.encoder import EncoderConfig
from bicameral.config.environment import check_vllm_installed
from bicameral.config.hardware import find_gpus, is_cpu_build
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config, http_options
from bicameral.config.server import Config
from bicameral.errors import BicameralError

_CONFIG_IN_ORDER = CheckResult("config", "ok", "every key and file is in order")


def check_machine(path: Path | None, source: str | None, no_model: bool) -> Iterator[CheckResult]:
    """Only what the config needs is checked."""
    try:
        document = choose_config(path, source, no_model)
        configs = [checked_config(args) for args in application_args(document)]
        if any(config.models for config in configs):
            check_vllm_installed()
    except BicameralError as error:
        yield failed("config", str(error), "docs/configuration.md has every key")
        return
    if any(config.models for config in configs):
        yield from _check_with_models(configs, http_options(document))
    else:
        yield _CONFIG_IN_ORDER
        yield from _check_graph(configs, http_options(document))
        yield machine.check_host_memory([], psutil.virtual_memory().available)


def _check_graph(configs: list[Config], http: dict[str, Any]) -> Iterator[CheckResult]:
    """What a server needs with or without a model."""
    yield from machine.check_ports(http["host"], http["port"])
    for config in configs:
        yield from (_check_encoder(one) for one in config.all_encoders if not one.combine)


def _check_encoder(encoder: EncoderConfig) -> CheckResult:
    """It is small, so it is loaded just as the Encoder loads it."""
    try:
        with captured_output(lambda _: None, show=False):
            from bicameral.encoder.model import load_encoder

            load_encoder(encoder)
    except BicameralError as error:
        return failed("encoder", str(error), "Check the encoder's settings, and the network")
    return CheckResult("encoder", "ok", f"{encoder.source} loads")


def _check_with_models(configs: list[Config], http: dict[str, Any]) -> Iterator[CheckResult]:
    try:
        gpus = find_gpus()
        yield machine.check_driver(gpus)
    except OSError as error:
        gpus = []
        yield failed("driver", str(error), "Reinstall the driver, or reboot after its upgrade")
    cpu_build = is_cpu_build()
    yield machine.check_cuda(gpus, cpu_build)
    yield _CONFIG_IN_ORDER
    models = [(config, model) for config in configs for model in config.models]
    yield machine.check_compiler(not cpu_build, not all(model.eager_on_cpu for _, model in models))
    yield from _check_graph(configs, http)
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
    spec, family = engine.spec, ""
    if spec:
        kind = spec.decision_model.format if spec.decision_model else spec.profile.family.name
        family = f", as a {kind} model"
    yield CheckResult("engine", "ok", f"vLLM takes its settings{family}")
    all_needs.append(machine.MemoryNeeds(model, *engine.memory_needs(checkpoint)))
