"""Options' names and descriptions, and what can be told from the names alone."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Self

_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z][a-z])")
_OTHERS = r"(of )?(the )?(\w+ )?(above|below|following|preceding|previous)( [a-z]+){0,2}"
_LETTER = r"\(?(?-i:[A-Z])\)?"
_LETTERS = rf"(options )?{_LETTER}((,|,? and|,? or| nor| &) {_LETTER})+( only| are \w+)?"
_NAMES_OTHERS = re.compile(
    rf"(all|any|both|either) {_OTHERS}|((both|either|neither|only) )?{_LETTERS}", re.IGNORECASE
)
"""Such as "all of the above", or "both A and C"."""
_NONE_OF_OTHERS = re.compile(rf"(none|neither) {_OTHERS}", re.IGNORECASE)
_LONGEST_REFERENCE = 60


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


def can_narrow(options: Sequence[str]) -> bool:
    """Whether some can be left out, and the others still mean the same."""
    return not _are_labels(options) and not any(map(_NAMES_OTHERS.fullmatch, _names(options)))


def can_reorder(options: Sequence[str]) -> bool:
    """Whether they mean the same in any order."""
    return can_narrow(options) and not any(map(_NONE_OF_OTHERS.fullmatch, _names(options)))


def _are_labels(options: Sequence[str]) -> bool:
    """Whether they are A, B, C and so on, which stand for a list in the question or the state."""
    marks = [option.strip("(). ").upper() for option in options[: len(ascii_uppercase)]]
    return marks == list(ascii_uppercase[: len(marks)])


def _names(options: Sequence[str]) -> Iterator[str]:
    names = (parts_of(option)[0] for option in options)
    return (spelled_out(name).strip(". ") for name in names if len(name) <= _LONGEST_REFERENCE)


def spelled_out(name: str) -> str:
    """As words for an encoder: `card_arrival` and `cardArrival` are both two."""
    return _WORD_BREAK.sub(" ", name).strip() or name
