"""What can be told from options' names alone."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z][a-z])")


def are_labels(options: Sequence[str]) -> bool:
    """Whether they are A, B, C and so on, which stand for a list in the question or the state."""
    marks = [option.strip("(). ").upper() for option in options[: len(ascii_uppercase)]]
    return marks == list(ascii_uppercase[: len(marks)])


def spelled_out(name: str) -> str:
    """As words for an encoder: `card_arrival` and `cardArrival` are both two."""
    return _WORD_BREAK.sub(" ", name).strip() or name
