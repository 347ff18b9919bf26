"""A user's file as bytes or as text, whether or not it is compressed."""

import gzip
from dataclasses import dataclass
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import IO, cast

import chardet

from bicameral.errors import BadFile

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_CONTROLS = bytes({*range(1, 32)} - {*b"\t\n\r"})
_CONTROLS_AS_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))
"""chardet takes a log with colour codes for a binary file."""


@dataclass(frozen=True)
class Source:
    path: Path

    @property
    def name(self) -> Path:
        """Without `.gz`."""
        return self.path.with_suffix("") if self.path.suffix.lower() == ".gz" else self.path

    @property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    def binary(self) -> IO[bytes]:
        with self.path.open("rb") as file:
            compressed = file.read(2) == b"\x1f\x8b"
        return cast(IO[bytes], gzip.open(self.path)) if compressed else self.path.open("rb")

    def starts_with(self, magic: str) -> bool:
        with self.binary() as file:
            return file.read(len(magic)) == magic.encode()

    def text(self) -> IO[str]:
        """Newlines are translated, so that one inside quotes is the same from every system."""
        encoding = self._encoding
        return TextIOWrapper(self.binary(), encoding)

    @cached_property
    def _encoding(self) -> str:
        with self.binary() as file:
            data = file.read().translate(_CONTROLS_AS_SPACES)
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
        if (encoding := found["encoding"]) is None:
            raise UnicodeError
        if encoding == "Windows-1252":
            self._refuse_mixed(data)
        return encoding

    def _refuse_mixed(self, data: bytes) -> None:
        """Two exports that were joined have no right encoding, and one half would be garbled."""
        first: dict[bool, int] = {}
        for number, line in enumerate(data.splitlines(), 1):
            if not line.isascii():
                first.setdefault(line.decode(errors="ignore").encode() == line, number)
        if len(first) > 1:
            rows = f"row {first[True]} is UTF-8, and row {first[False]} is not"
            raise BadFile(f"{self.path} mixes encodings: {rows}")
