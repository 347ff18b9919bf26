"""A task's text: the one form in which it is stored, fitted to and asked, and its keys."""

import hashlib
import unicodedata
from collections.abc import Callable, Sequence

from bicameral.errors import TRUNCATE_REMEDY, BadRequest

MAX_TEXT_LENGTH = 100_000
KEY_BYTES = 16


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate`, which learns each character when it first meets it."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code))[0] in "PCZ" else code
        return self[code]


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def task_text(parts: Sequence[object], field: str = "state") -> str:
    """A state as a row stores it and an encoder reads it."""
    if not all(isinstance(part, str) for part in parts):
        raise BadRequest("a task is fitted to text, not to images", field)
    if not (text := "\n".join(map(str, parts)).strip()):
        raise BadRequest("is empty; a task needs a text", field)
    if len(text) > MAX_TEXT_LENGTH:
        problem = f"has {len(text)} characters, over the limit of {MAX_TEXT_LENGTH}"
        raise BadRequest(f"{problem}; {TRUNCATE_REMEDY}", field)
    return text


def text_key(text: str) -> bytes:
    """Identifies a text in the store, and among the rows that a version was fitted to."""
    return hashlib.blake2b(text.encode(), digest_size=KEY_BYTES).digest()


def plain_text(text: str) -> str:
    """The same for texts that differ only in case, spacing or punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.translate(_WITHOUT_PUNCTUATION) or folded.strip()


def containing(words: str) -> Callable[[str], bool]:
    """A test of whether a text has these words, whatever their case, width or spacing."""

    def folded(text: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

    wanted = folded(words)
    return lambda text: wanted in folded(text)
