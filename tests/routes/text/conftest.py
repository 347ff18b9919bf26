"""One graph with five text-generating models, shared by the tests in this folder."""

import json
import os
from contextlib import chdir
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from bicameral.cli.main import app
from tests.support.forkserver import forked
from tests.support.local_graph import local_server
from tests.support.models import EMBEDDER, SMOLLM, SMOLVLM, TINY_ENGINE, TOOLS
from tests.support.server import write_config
from tests.support.steering import random_components, write_reflctrl
from tests.support.tasks import MOOD_TASK, TEAM_QUESTION, TICKETS

SMOL_DECIDE = {"prompt": "plain", "readout": "names", "prompt_version": 1}


@pytest.fixture(scope="package")
def tasks(tmp_path_factory):
    """`team` is fitted to the shipped example. `mood` is written by hand, as version 1 has it."""
    folder = tmp_path_factory.mktemp("fit")
    engine = {"max_model_len": 2048, "kv_cache_memory_bytes": 1 << 29}
    write_config(
        folder, {"models": [{"source": SMOLLM, "engine": engine, "decide": SMOL_DECIDE}]}, 0
    )
    command = ["fit", str(TICKETS), "--question", TEAM_QUESTION, "--out", "tasks/team", "--json"]
    with chdir(folder), patch.dict(os.environ), patch("signal.signal"), forked():
        printed = CliRunner().invoke(app, command, catch_exceptions=False)
    (folder / "printed.json").write_text(printed.stdout)
    (folder / "tasks/mood").mkdir()
    (folder / "tasks/mood/task.json").write_text(json.dumps(MOOD_TASK))
    return folder / "tasks"


@pytest.fixture(scope="package")
def server(tiny_models, tasks, tmp_path_factory):
    qwen, gemma = tiny_models.qwen, tiny_models.gemma
    folder = tmp_path_factory.mktemp("text")
    reflect = write_reflctrl(folder / "reflect_dir.pt", random_components(2, 64, seed=0))
    models = [
        {
            "name": "smol",
            "source": SMOLLM,
            "aliases": ["little"],
            "engine": {"max_model_len": 4096, "kv_cache_memory_bytes": 1 << 30},
            "decide": {**SMOL_DECIDE, "tasks": str(tasks)},
        },
        {
            "name": "qwen",
            "source": str(qwen),
            "engine": {**TINY_ENGINE, **TOOLS, "max_model_len": 4096},
            "decide": {"head": {"adapter": str(tiny_models.adapter(qwen))}, "mix": 0.25},
            "steering": {"directions": {"reflect": str(reflect)}},
        },
        {
            "name": "gemma",
            "source": str(gemma),
            "engine": TINY_ENGINE,
            "decide": {"head": {"merged_head": str(gemma / "decision_head.json")}, "system2": True},
            "sampling": {"temperature": 0, "max_tokens": 24},
            "chat": {"stop": [" done"], "closing_phrase": " so", "return_token_ids": True},
        },
        {
            "name": "random",
            "source": str(tiny_models.untrained("llama")),
            "engine": {**TINY_ENGINE, "kv_cache_memory_bytes": 1 << 27},
        },
        {
            "name": "vision",
            "source": SMOLVLM,
            "engine": {
                "max_model_len": 1024,
                "kv_cache_memory_bytes": 1 << 28,
                "mm_processor_kwargs": {"size": {"longest_edge": 512}},
            },
            "decide": {"readout": "names"},
        },
    ]
    for tiny in models[1:4]:
        tiny["cpu_threads"] = 1  # A second thread would only spin against the test's own process.
    tasks_on = {"encoder": {"source": EMBEDDER, "cpu_threads": 1}, "state_dir": folder / "state"}
    with local_server({"models": models, **tasks_on}) as graph:
        yield graph
