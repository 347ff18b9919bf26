"""Reads what this process and its children write to standard output and standard error."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_FLUSHED = "\0flushed"
_FLUSH_SECONDS = 2


@contextmanager
def captured_output(on_line: Callable[[str], None], *, show: bool) -> Iterator[None]:
    """Calls `on_line` from a thread. With `show`, each line also goes where it was going.

    A child that is started inside keeps writing to `on_line` for as long as it lives.
    """
    with ExitStack() as stack:
        for descriptor in (1, 2):
            stack.enter_context(_captured(descriptor, on_line, show))
        yield


@contextmanager
def _captured(descriptor: int, on_line: Callable[[str], None], show: bool) -> Iterator[None]:
    _flush()
    original, (reading, writing) = os.dup(descriptor), os.pipe()
    flushed = threading.Event()

    def pump() -> None:
        with (
            os.fdopen(reading, errors="replace") as lines,
            os.fdopen(original, "w", buffering=1) as shown,
        ):
            for line in lines:
                if line.endswith(f"{_FLUSHED}\n"):
                    flushed.set()
                    continue
                # A full disk must not stop the pump, or every writer would block on the pipe.
                with suppress(OSError):
                    on_line(line.rstrip("\n"))
                    if show:
                        shown.write(line)

    threading.Thread(target=pump, daemon=True).start()
    os.dup2(writing, descriptor)
    try:
        yield
    finally:
        _flush()
        os.dup2(original, descriptor)
        # The pipe stays open while a child has it, so its end cannot be waited for.
        os.write(writing, f"{_FLUSHED}\n".encode())
        os.close(writing)
        flushed.wait(_FLUSH_SECONDS)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
