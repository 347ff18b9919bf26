"""What every part of a run shares: the model's config, its files, and how to start each server."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from shutil import rmtree
from typing import Any

import yaml

from benchmarks.banking77 import QUESTION
from benchmarks.speed.servers import Server, running
from bicameral.config.environment import free_port
from bicameral.config.server import Config, parse_config
from bicameral.model.spec import ModelSpec

DATA = Path(__file__).parents[1] / "data"
STEERED_LAYERS = 16
_PEER = ("llm2jev==0.6.1", "requests", "transformers", "jinja2")
_BICAMERAL = str(Path(sys.executable).with_name("bicameral"))
_LABEL_FLAGS = ("--max-logprobs", "256", "--return-tokens-as-token-ids")


@dataclass(frozen=True)
class Described:
    spec: ModelSpec
    flags: list[str]
    environment: dict[str, str]
    gpu: str | None
    half_weights: bool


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
    return Described(engine.spec, command_line(flags), environment, gpu, half)


class Bench:
    def __init__(self, args: dict[str, Any], folder: Path, uv: str) -> None:
        model = args["models"][0]
        self.encoder = {"encoder": args["encoder"]} if args.get("encoder") else {}
        # The other sides have no System 2, and refuse no request for its wait.
        decide = {**model.get("decide", {}), "thinking": "off"}
        self.model = model = {**model, "decide": decide, "max_wait_s": 3600}
        self.config = parse_config({"models": [model]})
        self.name = self.config.models[0].name
        self.folder = folder
        self.direction = folder / "direction.safetensors"
        self._uv = uv
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            self.described = pool.submit(_describe, self.config, self.direction).result()

    @cached_property
    def spec_file(self) -> Path:
        path = self.folder / "spec.pickle"
        path.write_bytes(pickle.dumps(self.described.spec))
        return path

    def with_task(self, again: bool = False) -> dict[str, Any]:
        """The model with Banking77 as a task, which is fitted once for each set of settings."""
        tasks, fitted_for = self.folder / "tasks", self.folder / "fitted_for.json"
        if again or not fitted_for.exists() or json.loads(fitted_for.read_text()) != self.model:
            config = self._write_config([_ours({"models": [self.model]})], 0)
            command = [_BICAMERAL, "fit", str(DATA / "train.csv"), "--question", QUESTION]
            command += ["--out", str(tasks / "banking"), "--config", str(config)]
            with (self.folder / "fit.log").open("w") as log:
                subprocess.run([*command, "--overwrite"], stdout=log, check=True)
            fitted_for.write_text(json.dumps(self.model))
        return {**self.model, "decide": {**self.model["decide"], "tasks": str(tasks)}}

    def graph(
        self,
        args: dict[str, Any],
        *others: dict[str, Any],
        import_path: str | None = None,
        variables: Mapping[str, str | None] | None = None,
    ) -> AbstractAsyncContextManager[Server]:
        port, application = free_port(), _ours({"state_dir": str(self.folder / "state"), **args})
        rmtree(self.folder / "state", ignore_errors=True)
        config = str(self._write_config([application, *others], port))
        command = [_BICAMERAL, "serve", config]
        if import_path:
            self._write_config([{**application, "import_path": import_path}, *others], port)
            command = [sys.executable, "-m", "deployments.serve.launch", config, "verbose"]
        changed = {**os.environ, "RAY_ADDRESS": "local", **(variables or {})}
        environment = {name: value for name, value in changed.items() if value is not None}
        return running(command, port, self.folder / "graph.log", environment, "is ready on")

    @asynccontextmanager
    async def plain(self, our_kernels: bool = False) -> AsyncIterator[Server]:
        port = free_port()
        command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server"]
        command += [*self.described.flags, *_LABEL_FLAGS, "--host", "127.0.0.1", f"--port={port}"]
        if our_kernels and self.described.half_weights:
            command += ["--worker-cls", f"{__package__}.same_kernels.Worker"]
        log, environment = self.folder / "plain.log", self.described.environment
        async with running(command, port, log, environment, "startup complete") as server:
            yield server

    @asynccontextmanager
    async def peer(self, plain: Server) -> AsyncIterator[Server]:
        python, port = await asyncio.to_thread(self._install_peer), free_port()
        command = [python, "-m", "llm2jev", "--model", self.config.models[0].source]
        command += ["--served-model-name", self.name, "--backend", "vllm", "--url", plain.url]
        command += ["--port", str(port)]
        async with running(command, port, self.folder / "peer.log", os.environ, "llm2jev on") as up:
            yield up

    def _install_peer(self) -> str:
        home = self.folder / "peer"
        if not home.exists():
            subprocess.run([self._uv, "venv", "-q", home, "--python", sys.executable], check=True)
        subprocess.run([self._uv, "pip", "install", "-q", "--python", home, *_PEER], check=True)
        return str(home / "bin/python")

    def _write_config(self, applications: list[dict[str, Any]], port: int) -> Path:
        path = self.folder / "serve_config.yaml"
        http = {"host": "127.0.0.1", "port": port}
        path.write_text(yaml.safe_dump({"http_options": http, "applications": applications}))
        return path


def _ours(args: dict[str, Any]) -> dict[str, Any]:
    return {"name": "bicameral", "import_path": "deployments.app:build", "args": args}
