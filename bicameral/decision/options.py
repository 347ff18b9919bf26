"""Options' names and descriptions, and what can be told from the names alone."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Self

_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z][a-z])")


class Described(str):
    """An option written as `name: description`. Some decision models need the two apart."""

    name: str
    description: str

    def __new__(cls, name: str, description: str | None = None) -> Self:
        option = super().__new__(cls, f"{name}: {description}" if description else name)
        option.name, option.description = name, description or ""
        return option


class Side(Described):
    """The no or the yes of a yes-or-no question that says what they mean."""


def parts_of(option: str) -> tuple[str, str]:
    """Its name, and its description, which may be empty."""
    return (option.name, option.description) if isinstance(option, Described) else (option, "")


def are_labels(options: Sequence[str]) -> bool:
    """Whether they are A, B, C and so on, which stand for a list in the question or the state."""
    marks = [option.strip("(). ").upper() for option in options[: len(ascii_uppercase)]]
    return marks == list(ascii_uppercase[: len(marks)])


def spelled_out(name: str) -> str:
    """As words for an encoder: `card_arrival` and `cardArrival` are both two."""
    return _WORD_BREAK.sub(" ", name).strip() or name
