"""Rows that have several labels: the ways that files write them, and how to tell that they do."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from bicameral.data.label_values import cell_value, one_label
from bicameral.schemas.label_sets import join_labels, split_labels
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label

_MARKS = BOOLEAN_LABELS | {"": 0, "x": 1}
_LIST_SEPARATORS = ",;|"
_OTHER_SEPARATORS = "/+&# "
"""These are common inside single labels, so it takes more to suspect them."""
_MIN_OTHER = 3
_MIN_COMBINATIONS = 10


def label_set(value: Any, separator: str | None = None) -> str:
    """A list, a list that is written as text, or joined labels. Raises ValueError for any other."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value := cell_value(value), dict) and value.keys() == {"choices"}:
        value = value["choices"]
    if value is None:
        raise ValueError("it has no labels; give a list, which may be empty")
    labels = [one_label(one) for one in (value if isinstance(value, list) else [value])]
    parts = (part for one in labels for part in (one.split(separator) if separator else [one]))
    return join_labels(filter(None, map(str.strip, parts)))


def marked_set(cells: Mapping[str, Any]) -> str:
    """The names of the columns that hold a 1. Raises ValueError for a cell that is not a mark."""
    marks = {
        name: fold_label("" if cell is None else one_label(cell)) for name, cell in cells.items()
    }
    if bad := [name for name, mark in marks.items() if mark not in _MARKS]:
        raise ValueError(f"{bad[0]} must be 0 or 1, and is {marks[bad[0]][:100]!r}")
    return join_labels(name for name, mark in marks.items() if _MARKS[mark])


def is_list(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and value.lstrip()[:1] in "[{")


def gathered(rows: Sequence[tuple[str, str, bool]]) -> dict[int, str]:
    """The label of each row that stays, once a text's rows of one label each have become one.

    A row is a text, its set, and whether that was given as a list. Rows that agree are repeats,
    and lists that differ are rivals. Both stay as they are.
    """
    by_text: dict[str, list[int]] = {}
    for index, (text, _, _) in enumerate(rows):
        by_text.setdefault(text, []).append(index)
    kept = {index: label for index, (_, label, _) in enumerate(rows)}
    for own in by_text.values():
        sets = {split_labels(kept[index]) for index in own}
        are_single = all(len(one) == 1 for one in sets) and not any(rows[i][2] for i in own)
        if len(sets) > 1 and are_single:
            kept[own[0]] = join_labels(label for (label,) in sets)
            for index in own[1:]:
                del kept[index]
    return kept


def joined_label(new: Collection[str], known: Collection[str]) -> tuple[str, str] | None:
    """One of the `new` labels that looks like several, and what joins them."""
    alone = set(map(fold_label, (*new, *known)))
    for separator in _LIST_SEPARATORS + _OTHER_SEPARATORS:
        split = {
            one: list(map(fold_label, one.split(separator))) for one in new if separator in one
        }
        if separator in _OTHER_SEPARATORS:
            found = [label for label, parts in split.items() if alone.issuperset(parts)]
            found = found if len(found) >= _MIN_OTHER else []
        else:
            found = [label for label, parts in split.items() if len(alone.intersection(parts)) > 1]
            found = found or (list(split) if _are_combinations(list(split.values())) else [])
        if found:
            return min(found), separator
    return None


def _are_combinations(labels: Sequence[Sequence[str]]) -> bool:
    """Few parts make many labels. Unlike in a hierarchy, a part may be first or come later."""
    first, later = {one[0] for one in labels}, {part for one in labels for part in one[1:]}
    return len(labels) >= max(_MIN_COMBINATIONS, len(first | later)) and len(first & later) > 1
