"""A user's file as bytes or as text, whether or not it is compressed."""

import codecs
import gzip
import re
from dataclasses import dataclass
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import IO, cast
from zipfile import ZipFile

import chardet

from bicameral.errors import BadFile

ZIP = b"PK\x03\x04"
PARQUET = b"PAR1"
_GZIP = b"\x1f\x8b"
PACKED = ZIP, PARQUET, _GZIP
"""How the files start that can hold far more than their size."""
FENCE = re.compile(r"```\w*\s*")
"""A chat model puts such lines round a file."""
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape")


@dataclass(frozen=True)
class Source:
    path: Path
    stated_encoding: str | None = None

    @property
    def name(self) -> Path:
        """Without `.gz`."""
        return self.path.with_suffix("") if self.path.suffix.lower() == ".gz" else self.path

    @property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    def binary(self) -> IO[bytes]:
        with self.path.open("rb") as file:
            opening = file.read(len(ZIP))
        if opening.startswith(_GZIP):
            return cast(IO[bytes], gzip.open(self.path))
        return self._unzipped() if opening == ZIP else self.path.open("rb")

    def starts_with(self, magic: bytes) -> bool:
        with self.binary() as file:
            return file.read(len(magic)) == magic

    def text(self) -> IO[str]:
        """Newlines are translated, so that one inside quotes is the same from every system."""
        # This codec is UTF-8 that drops a byte-order mark if there is one.
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return TextIOWrapper(self.binary(), encoding)

    @cached_property
    def encoding(self) -> str:
        """Python's name for the stated encoding, or else for the one that chardet finds."""
        if self.stated_encoding is not None:
            return _codec_name(self.stated_encoding)
        with self.binary() as file:
            data = file.read()
        found = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
        if found is None:
            raise BadFile(f"{self.path} does not look like text. If it is, give --encoding")
        return _codec_name(found)

    def _unzipped(self) -> IO[bytes]:
        """The only file in a zip. A workbook is a zip too, and stays whole."""
        with ZipFile(self.path) as archive:
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if any(name.startswith("xl/") for name in names):
                return self.path.open("rb")
            if len(names) != 1:
                held = f"a zip of {len(names)} files ({', '.join(names[:5])[:300]})"
                remedy = "unzip it and give one, or if it is a spreadsheet, save it as .xlsx"
                raise BadFile(f"{self.path} is {held}; {remedy}")
            try:
                return archive.open(names[0])
            except RuntimeError as error:  # It has a password, or an unknown compression.
                raise BadFile(f"cannot unzip {self.path}: {error}") from None


def _codec_name(encoding: str) -> str:
    unknown = BadFile(f"{encoding[:100]!r} is not a known --encoding, such as utf-8 or cp1252")
    try:
        name = codecs.lookup(encoding).name
        "a".encode(name)  # Fails for codecs that are not for text, such as base64.
    except (LookupError, ValueError):
        raise unknown from None
    if name in _NOT_FOR_FILES:
        raise unknown
    return name
