"""The record of how far `decide` has written its output, from which a run is resumed."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from bicameral.data.files import replace_file
from bicameral.data.questions import RowQuery
from bicameral.errors import BadFile

_FORMAT_VERSION = 3
_START_AGAIN = "pass --overwrite to start again"
_CHUNK = 1 << 20


@dataclass
class Checkpoint:
    """How much of the output is written. Bytes past `size` are not trusted."""

    job: str
    rows: int = 0
    failed: int = 0
    size: int = 0
    version: int = _FORMAT_VERSION
    checksum: int = 0
    """The CRC-32 of the first `size` bytes."""
    task_version: int | None = None
    """A resumed run goes on with the version that it began with."""
    task_fields: list[str] = field(default_factory=list)
    """The reply's fields that follow the error's column."""


def job_digest(source: Path, query: RowQuery, fields: dict[str, Any]) -> str:
    """Returns a digest of the source's contents and of all that is asked about its rows."""
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([asdict(query), fields]).encode())
    return digest.hexdigest()


class ProgressFile:
    """Stands beside the output while a run is unfinished."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out.with_name(f"{out.name}.progress")

    def resume(self, fresh: Checkpoint) -> Checkpoint:
        """Returns the saved checkpoint, or `fresh` if nothing has been written.

        Raises BadFile if the output is not this job's, as the run left it.
        """
        if not (self._out.exists() and self._out.stat().st_size):
            return fresh
        if not self._path.exists():
            raise BadFile(f"{self._out} exists; pass --overwrite to replace it")
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] != _FORMAT_VERSION:
                remedy = f"finish the run with that release, or {_START_AGAIN}"
                raise BadFile(f"{self._path} is from another release; {remedy}")
            progress = Checkpoint(**saved)
            checksum = self._checksum(progress.size)
        except (ValueError, TypeError, KeyError):
            raise BadFile(f"{self._path} is damaged; {_START_AGAIN}") from None
        if progress.job != fresh.job:
            raise BadFile(f"{self._out} was begun with another file or question; {_START_AGAIN}")
        if checksum != progress.checksum:
            raise BadFile(f"{self._out} has been changed since the run stopped; {_START_AGAIN}")
        return progress

    def save(self, progress: Checkpoint) -> None:
        replace_file(self._path, json.dumps(asdict(progress)).encode())

    def append(self, out: BinaryIO, data: bytes, progress: Checkpoint) -> None:
        out.write(data)
        out.flush()
        progress.size += len(data)
        progress.checksum = zlib.crc32(data, progress.checksum)
        self.save(progress)

    def finish(self, progress: Checkpoint) -> None:
        """Removes the record. Raises BadFile if the output was changed, as by an editor."""
        whole = self._out.exists() and self._out.stat().st_size == progress.size
        if not whole or self._checksum(progress.size) != progress.checksum:
            raise BadFile(f"{self._out} was changed during the run; {_START_AGAIN}")
        self._path.unlink()

    def _checksum(self, size: int) -> int | None:
        """None unless the output has that many bytes, and they end with a whole line."""
        checksum, chunk = 0, b"\n"
        with self._out.open("rb") as file:
            while size > 0 and (chunk := file.read(min(size, _CHUNK))):
                checksum, size = zlib.crc32(chunk, checksum), size - len(chunk)
        return checksum if chunk.endswith(b"\n") else None
