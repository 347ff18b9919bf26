"""What every part of a run shares: the model's config, its files, and how to start each server."""

import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from shutil import copytree, rmtree
from typing import Any

from benchmarks.servers import Server, graph, running
from bicameral.config.environment import free_port
from bicameral.config.server import Config, parse_config
from bicameral.model.spec import ModelSpec

STEERED_LAYERS = 16
_LABEL_FLAGS = ("--max-logprobs", "256", "--return-tokens-as-token-ids")

Sides = dict[str, Callable[[], AbstractAsyncContextManager[Server]]]
"""How to start each, by its name on the page."""


@dataclass(frozen=True)
class Described:
    spec: ModelSpec
    flags: list[str]
    environment: dict[str, str]
    gpu: str | None
    half_weights: bool
    has_bfloat16: bool


def _describe(config: Config, direction: Path) -> Described:
    """Run in a process of its own, so that the clients share no memory with a server."""
    import torch
    from transformers import AutoConfig

    from bicameral.backend.engine import VllmEngine
    from bicameral.backend.startup.engine_args import command_line, engine_flags
    from bicameral.backend.startup.environment import set_environment
    from bicameral.backend.worker.settings import WorkerSettings
    from bicameral.steering.directions import Direction, SiteDirection

    model = config.models[0]
    set_environment(model, config.media)
    environment, flags = dict(os.environ), engine_flags(model, config.media)
    del flags["worker_cls"]
    if "scheduler_cls" not in model.engine:
        flags.pop("scheduler_cls", None)
    shape = AutoConfig.from_pretrained(model.source).get_text_config()
    first = (shape.num_hidden_layers - STEERED_LAYERS) // 2
    torch.manual_seed(0)
    sites = {
        (layer, component): SiteDirection(torch.randn(shape.hidden_size) / 10)
        for layer in range(first, first + STEERED_LAYERS)
        for component in ("attention", "mlp")
    }
    Direction(sites).save(direction)  # type: ignore[arg-type]
    engine = VllmEngine(model, config.media)
    assert engine.spec is not None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    half = WorkerSettings.read(engine._config).half_weights is not None
    abilities = torch.cpu.get_capabilities()
    bfloat16 = any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return Described(engine.spec, command_line(flags), environment, gpu, half, bfloat16)


class Bench:
    def __init__(
        self, args: dict[str, Any], folder: Path, rounds: int, against: str | None
    ) -> None:
        model = args["models"][0]
        self.encoder = {"encoder": args["encoder"]} if args.get("encoder") else {}
        # The other sides have no System 2, and refuse no request for its wait.
        decide = {**model.get("decide", {}), "thinking": "off"}
        self.model = model = {**model, "decide": decide, "max_wait_s": 3600}
        self.config = parse_config({"models": [model]})
        self.name = self.config.models[0].name
        self.folder = folder
        self.direction = folder / "direction.safetensors"
        self.rounds, self.against = rounds, against
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            self.described = pool.submit(_describe, self.config, self.direction).result()

    def graph(
        self, args: dict[str, Any], tree: Path | None = None, state_from: Path | None = None
    ) -> AbstractAsyncContextManager[Server]:
        """`state_from` is copied, as the server's tasks."""
        rmtree(state := self.folder / "state", ignore_errors=True)
        if state_from:
            copytree(state_from, state)
        return graph(args, self.folder, tree)

    def plain(self, our_kernels: bool = False) -> AbstractAsyncContextManager[Server]:
        flags = self.described.flags
        if our_kernels and self.described.half_weights:
            flags = [*flags, "--worker-cls", f"{__package__}.same_kernels.Worker"]
        return self._vllm(flags, self.described.environment)

    def plain_defaults(self) -> AbstractAsyncContextManager[Server]:
        """Only its cache is sized, which would otherwise take nearly all the memory."""
        flags = ["--model", self.config.models[0].source]
        return self._vllm(flags, os.environ | {"VLLM_CPU_KVCACHE_SPACE": "4"})

    def _vllm(
        self, flags: list[str], environment: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Server]:
        port = free_port()
        command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server"]
        command += [*flags, *_LABEL_FLAGS, "--host", "127.0.0.1", f"--port={port}"]
        return running(command, port, self.folder / "plain.log", environment, "startup complete")
