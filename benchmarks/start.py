"""Starts the server with no model and with the starter config, and compares time and memory.

    python -m benchmarks.start

Each is measured when it says that it is ready, and again once it has fitted a task and answered.
Run it once beforehand, so that no download is timed.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.speed.servers import running
from bicameral.config.environment import free_port

_BICAMERAL = str(Path(sys.executable).with_name("bicameral"))
_TICKETS = Path(__file__).resolve().parents[1] / "examples/tasks/tickets.csv"


async def measure(*flags: str) -> dict[str, float]:
    port = free_port()
    serve = [_BICAMERAL, "serve", "--port", str(port), *flags]
    # An empty folder has no config and no stored task. It is kept, for the log.
    with chdir(folder := Path(mkdtemp(prefix="bicameral-start-"))):
        log = folder / "server.log"
        async with running(serve, port, log, os.environ, "Bicameral is ready") as server:
            when_ready = server.gigabytes()
            fit = [_BICAMERAL, "fit", str(_TICKETS), "--question", "Which team?"]
            fit += ["--features", "encoder", "--url", server.url]
            subprocess.run(fit, check=True, stdout=subprocess.DEVNULL)
            await server.post("/v1/decide", {"task": "tickets", "state": "Where is my parcel?"})
            return {
                "Time to ready, s": server.start_seconds,
                "CPU time to ready, s": server.start_cpu_seconds,
                "Memory when ready, GB": when_ready,
                "Memory after a fit and an answer, GB": server.gigabytes(),
            }


async def main() -> None:
    # The light one goes first, so that a cold file cache counts against it.
    light, starter = await measure("--no-model"), await measure()
    print("| | `--no-model` | The starter config | Ratio |\n|---|---|---|---|")
    for name, value in light.items():
        print(f"| {name} | {value:.1f} | {starter[name]:.1f} | {value / starter[name]:.2f} |")


if __name__ == "__main__":
    asyncio.run(main())
