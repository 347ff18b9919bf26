"""The stages of a start. Replicas announce them in their logs, and the launcher shows them."""

import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from huggingface_hub.constants import HF_HUB_CACHE
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

_MARK = "Bicameral stage: "
_SHARDS = re.compile(r"Loading \w+ checkpoint shards: +(\d+%)")
_VLLM_STAGES = {
    "Compiling a graph for": "compiling the model",
    "Capturing CUDA graphs": "capturing CUDA graphs",
}
_REMINDER_SECONDS = 30


def announce(stage: str) -> None:
    print(f"{_MARK}{stage}", file=sys.stderr, flush=True)


class Progress:
    """A line for each stage. A terminal also gets a spinner, and a file a line now and then."""

    def __init__(self, stream: TextIO, *, animate: bool) -> None:
        self._console = Console(file=stream, soft_wrap=True, markup=False, highlight=False)
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._began, self._said = time.monotonic(), time.monotonic()
        self._seen: set[str] = set()
        self._detail = ""
        self._running = True
        if animate and self._console.is_terminal:
            self._live.start()

    def stage(self, stage: str) -> None:
        if self._running and stage not in self._seen:
            self._seen.add(stage)
            self._detail = ""
            self._say(stage)

    def read(self, line: str) -> None:
        """Takes one line of the log."""
        if _MARK in line:
            # Ray adds a note to a line that it has seen from several replicas.
            self.stage(line.partition(_MARK)[2].partition("\x1b")[0].strip())
        elif shards := _SHARDS.search(line):
            self._detail = f"{shards[1]} of the weights read"
        for text, stage in _VLLM_STAGES.items():
            if text in line:
                self.stage(stage)

    def tick(self) -> None:
        fetched = _downloading()
        detail = f"{fetched / 1e9:.1f} GB downloaded" if fetched else self._detail or "working"
        self._spinner.update(text=Text(f"{time.monotonic() - self._began:3.0f} s  {detail}"))
        if not self._live.is_started and time.monotonic() > self._said + _REMINDER_SECONDS:
            self._say(f"  {detail}")

    def stop(self) -> None:
        self._running = False
        self._live.stop()

    def _say(self, text: str) -> None:
        self._said = time.monotonic()
        self._console.print(f"{self._said - self._began:5.0f} s  {text}")


def _downloading() -> int:
    """The bytes so far of the files that are being fetched from the hub."""
    total = 0
    for file in Path(HF_HUB_CACHE).glob("*/blobs/*.incomplete"):
        with suppress(FileNotFoundError):
            status = file.stat()
            total += status.st_size if status.st_mtime > time.time() - _REMINDER_SECONDS else 0
    return total
