"""Makes a bare `serve run` say when it is ready, and end when its start has failed.

That command submits the config and then sleeps, whatever happens. None of our code runs in it, so
the builder starts an actor that watches in its place.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import ray
from ray import serve
from ray.experimental.internal_kv import _internal_kv_put
from ray.serve.context import _get_global_client
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bicameral.config.environment import bootstrap_file
from deployments.serve.startup import (
    await_start,
    exposure_warning,
    is_loopback,
    ready_line,
    tasks_line,
)

_WATCHED = b"bicameral-start-watched"
_FORCE_STOP = "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS"
_LOG_SECONDS = 2
"""Time for Ray to forward the actor's last log lines to the terminal."""


def watch_serve_run() -> None:
    """Acts only on a Ray that `serve run` has started for itself, and only at its first start."""
    command = next(filter(_is_serve_run, psutil.Process().parents()), None)
    if command is None or _internal_kv_put(_WATCHED, b"", overwrite=False):
        return
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "lifetime": "detached", "scheduling_strategy": here}
    watcher = ray.remote(StartWatcher).options(**options).remote()
    # The builder's process ends with its task, and would take an unsent call with it.
    ray.get(watcher.begin.remote(command.pid, unset_warnings(ray.util.get_node_ip_address())))


def unset_warnings(node_address: str) -> list[str]:
    """What had to be set before Ray started, and was not."""
    warnings = []
    if os.environ.get(_FORCE_STOP) != "1":
        warnings.append(
            "a frozen replica will keep its GPU for timeouts.drain_s. "
            "Copy controller_options from the config that `bicameral init` writes."
        )
    if not bootstrap_file().exists():
        warnings.append(
            "Ray has asked cloud metadata addresses where it runs. "
            "Run `bicameral env` once, and it will not ask again."
        )
    if not is_loopback(node_address):
        warnings.append(
            f"Ray's own ports listen on {node_address}, guarded by its token. "
            'To keep them on loopback, first run: eval "$(bicameral env)"'
        )
    return [f"Warning: {warning}" for warning in warnings]


class StartWatcher:
    def begin(self, command: int, warnings: list[str]) -> None:
        threading.Thread(target=self._watch, args=(command, warnings)).start()

    def _watch(self, command: int, warnings: list[str]) -> None:
        http = _get_global_client().http_config
        if failure := await_start(lambda: _say(f"Bicameral: {tasks_line(http)}")):
            _say(f"Bicameral could not start.\n{failure}")
            if len(serve.status().applications) == 1:  # Other applications may be serving.
                time.sleep(_LOG_SECONDS)
                # It would answer SIGINT with an exit status of 0.
                os.kill(command, signal.SIGTERM)
        else:
            _say(*warnings, exposure_warning(http.host), ready_line(http))
        time.sleep(_LOG_SECONDS)
        ray.kill(ray.get_runtime_context().current_actor)


def _say(*lines: str | None) -> None:
    print("\n".join(filter(None, lines)), file=sys.stderr, flush=True)


def _is_serve_run(process: psutil.Process) -> bool:
    try:
        words = process.cmdline()
    except psutil.Error:
        return False
    # As a script, its first word is Python.
    return len(words) > 2 and Path(words[1]).name == "serve" and words[2] == "run"
