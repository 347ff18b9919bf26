"""`serve run` with a watcher: shows the stages, says when the graph is ready, and ends on failure.

Run by `bicameral serve`, which first sets the variables that Ray reads at import.
"""

import logging
import os
import signal
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path
from tempfile import mkdtemp
from typing import TextIO

import ray
import yaml
from ray import serve
from ray.serve.schema import HTTPOptionsSchema
from ray.serve.scripts import run

from bicameral.backend.output_capture import captured_output
from deployments.serve.haproxy import use_haproxy
from deployments.serve.progress import Progress
from deployments.serve.startup import (
    await_start,
    exposure_warning,
    proxies_awaited_last,
    ready_line,
    tasks_line,
)

_LOG_BYTES = 50 << 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(config_path: str, mode: str, *options: str) -> int:
    document = yaml.safe_load(Path(config_path).read_bytes())
    http = HTTPOptionsSchema(**document["http_options"])
    log = _open_log(http.port)
    # Copies, because the streams themselves go to the log.
    with (
        os.fdopen(os.dup(1), "w", buffering=1) as out,
        os.fdopen(os.dup(2), "w", buffering=1) as err,
    ):
        print(f"The full log is in {log.baseFilename}", file=err)
        progress = Progress(err, animate=mode == "quiet")

        def on_line(line: str) -> None:
            log.handle(logging.makeLogRecord({"msg": line}))
            progress.read(line)

        with captured_output(on_line, show=mode == "verbose"), use_haproxy(http):
            try:
                return _serve([config_path, *options], http, progress, out, err)
            except KeyboardInterrupt:
                return 0
            finally:
                progress.stop()
                _shut_down()


def _serve(
    arguments: list[str], http: HTTPOptionsSchema, progress: Progress, out: TextIO, err: TextIO
) -> int:
    # A shell that starts this with & makes it ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    progress.stage("starting Ray")
    with proxies_awaited_last():
        run([*arguments, "--non-blocking"], standalone_mode=False)
    for stop in _STOP_SIGNALS:
        signal.signal(stop, signal.default_int_handler)
    progress.stage("starting the deployments")
    failure = await_start(lambda: progress.stage(tasks_line(http)), progress.tick)
    progress.stop()
    if failure:
        print(f"Bicameral could not start.\n{failure}", file=err)
        return 1
    if warning := exposure_warning(http.host):
        print(warning, file=err)
    print(ready_line(http), file=out)
    while True:
        signal.pause()


def _shut_down() -> None:
    # Ctrl-C under make arrives twice, and the second must not cut the shutdown short.
    for stop in _STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    if ray.is_initialized():
        serve.shutdown()
        ray.shutdown()


def _open_log(port: int) -> RotatingFileHandler:
    """One file for each port. That of the start before is kept beside it."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "bicameral")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = RotatingFileHandler(folder / f"serve-{port}.log", "a", _LOG_BYTES, 1, "utf-8")
    except OSError as error:
        # A container's home is often read-only, and that must not keep the server from starting.
        print(f"Cannot write to {folder}: {error.strerror}", file=sys.stderr)
        log = RotatingFileHandler(Path(mkdtemp(), "serve.log"), "a", _LOG_BYTES, 1, "utf-8")
    if Path(log.baseFilename).stat().st_size:
        log.doRollover()
    return log


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
