"""Writing a file or a folder so that an interruption cannot destroy its earlier contents."""

import ctypes
import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import lock_descriptor

from bicameral.errors import BadFile

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Written beside its place, flushed to the disk, and swapped in by one system call."""
    partial = folder.with_name(f".{folder.name}.{uuid4().hex[:8]}.partial")
    try:
        partial.mkdir(parents=True)
        for name, data in files.items():
            (partial / name).write_bytes(data)
            flush(partial / name)
        flush(partial)
        if folder.exists():
            _exchange(partial, folder)
        else:
            partial.rename(folder)
        flush(folder.parent)
    except OSError as error:
        raise BadFile(f"cannot write {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def flush(path: Path) -> None:
    """Returns once the file, or the folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(new: Path, old: Path) -> None:
    renameat2 = ctypes.CDLL(None, use_errno=True).renameat2
    if renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    if (code := ctypes.get_errno()) != errno.EINVAL:
        raise OSError(code, os.strerror(code))
    # NFS cannot exchange. There the folder is absent for a moment, but never mixed or lost.
    aside = old.rename(new.with_suffix(".old"))
    new.rename(old)
    aside.rename(new)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Locks the file, creating it if need be. Raises BadFile if another run has the lock.

    The lock is on the file itself, so none is left beside it, and it ends with the process.
    """
    try:
        file = path.open("ab")
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    with file:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise BadFile(f"another run is writing {path}; wait for it, or end it")
        yield


def check_writable(path: Path) -> None:
    """Raises BadFile unless `path` can be written. Call it before the work, which may be long."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadFile(f"cannot write {path}")
