"""Copies the SQLite task database while the server uses it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from bicameral.data.files import flush
from bicameral.errors import BadFile
from bicameral.tasks.store.database import BUSY_SECONDS

_RETRY_SECONDS = 0.002
"""A busy server leaves only short gaps between its commits."""


def back_up(database: Path, target: Path, *, overwrite: bool = False) -> None:
    """Writes a checked copy of one moment to `target`, which only its owner can read.

    On any failure it raises BadFile, and `target` is as it was.
    """
    try:
        _check_paths(database, target, overwrite)
        with TemporaryDirectory(".partial", ".bicameral-backup-", target.parent) as folder:
            partial = Path(folder, "copy.db")
            partial.touch(mode=0o600)
            _copy(database, partial)
            _verify(partial)
            flush(partial)
            partial.replace(target)
        flush(target.parent)
    except OSError as error:
        raise BadFile(f"cannot back up {database} to {target}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise BadFile(f"cannot back up {database} to {target}: {error}") from None


def _check_paths(database: Path, target: Path, overwrite: bool) -> None:
    if not database.is_file():
        raise BadFile(
            f"there is no task database at {database}; "
            "run this in the folder where the server starts, with its config"
        )
    if target.resolve() in (database.resolve(), Path(f"{database.resolve()}-journal")):
        raise BadFile(f"{target} is a file of the database itself")
    if target.exists() and not overwrite:
        raise BadFile(f"{target} exists; give another name, or --force to replace it")


def _copy(database: Path, partial: Path) -> None:
    """In one step, because a copy in several starts again after each write of the server."""
    deadline = time.monotonic() + BUSY_SECONDS

    def limit_wait(status: int, _remaining: int, _total: int) -> None:
        if status == sqlite3.SQLITE_BUSY and time.monotonic() > deadline:
            raise sqlite3.OperationalError(f"it stayed locked for {BUSY_SECONDS} seconds")

    # Not read-only, so that SQLite can roll back what a server that was killed left half done.
    address = f"{database.absolute().as_uri()}?mode=rw"
    with (
        closing(sqlite3.connect(address, uri=True, timeout=0)) as source,
        closing(sqlite3.connect(partial)) as copy,
    ):
        # The server's writes wait for the copy, so it is flushed to the disk only afterwards.
        copy.execute("PRAGMA synchronous = OFF")
        source.backup(copy, progress=limit_wait, sleep=_RETRY_SECONDS)


def _verify(partial: Path) -> None:
    with closing(sqlite3.connect(partial)) as copy:
        (result,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
        if result != "ok":
            raise sqlite3.DatabaseError(f"the copy is damaged: {result}")
        if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'tasks'").fetchone():
            raise sqlite3.DatabaseError("it is not a task database")
