"""Disk space that is set aside for deleting. SQLite must write a journal before it frees a page."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 64 << 20
_JOURNAL_OVERHEAD = 1.05


def _reserve_of(database: Path) -> Path:
    return database.with_name(f"{database.name}.reserve")


def top_up(database: Path) -> None:
    """To the database's size, as far as there is room."""
    with suppress(OSError):
        wanted = min(MAX_BYTES, int(_JOURNAL_OVERHEAD * database.stat().st_size))
        (file := _reserve_of(database)).touch(mode=0o600)
        if (held := file.stat().st_size) > wanted:
            os.truncate(file, wanted)
        elif more := min(wanted - held, shutil.disk_usage(file).free):
            with file.open("ab") as reserve:
                os.posix_fallocate(reserve.fileno(), held, more)


def release(database: Path) -> None:
    with suppress(OSError):
        os.truncate(_reserve_of(database), 0)
