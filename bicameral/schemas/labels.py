"""When two spellings are the same label."""

import unicodedata

BOOLEAN_LABELS = {"false": 0, "no": 0, "n": 0, "0": 0, "true": 1, "yes": 1, "y": 1, "1": 1}


def fold_label(text: str) -> str:
    """Case, width, stray spaces and a full stop do not count, nor the .0 of a whole number."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    whole = folded.removesuffix(".0")
    return whole if whole.removeprefix("-").isdecimal() else folded


def is_none(label: str, none_label: str | None) -> bool:
    return none_label is not None and fold_label(label) == fold_label(none_label)
