"""Writing a file so that an interruption cannot destroy its earlier contents."""

import os
from pathlib import Path

from bicameral.errors import BadFile


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Called before the work, so that hours of it are not lost to a mistyped path."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadFile(f"cannot write {path}")
