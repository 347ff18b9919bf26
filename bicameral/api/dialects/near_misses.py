"""Tells a misspelt field from a caller's own, which is ignored."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any

from bicameral.errors import BadRequest

STEERING_FIELDS = frozenset(
    {"steering", "nowait", "intervention_layers", "intervention_type", "component_type"}
)
"""These are taken out of a body before its model sees it."""

_SIMILARITY = 0.8
_LONGEST_NAME = 40
_UNKNOWN_PER_KNOWN = 2
"""An object's unknown fields are compared up to this many for each known one, to bound the work."""
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+")
_NOT_MISSPELT = frozenset("chat_template mode object plain stage start stats terms times".split())
"""Fields of vLLM, and common words, that happen to resemble one of ours."""


def near_miss(fields: Mapping[str, Any], known: frozenset[str]) -> tuple[str, str] | None:
    """The first field that looks like a misspelling of a known one, and what to tell its sender."""
    unknown = (name for name, value in fields.items() if name not in known and value is not None)
    for name in islice(unknown, _UNKNOWN_PER_KNOWN * len(known)):
        if len(name) <= _LONGEST_NAME and (meant := _meant(name, known)):
            return name, f"is not a field; did you mean {meant}?"
    return None


def refuse_near_miss(fields: Mapping[str, Any], known: frozenset[str]) -> None:
    if found := near_miss(fields, known):
        name, problem = found
        raise BadRequest.at([name], problem)


@lru_cache(maxsize=4096)
def _meant(name: str, known: frozenset[str]) -> str | None:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name in _NOT_MISSPELT or words[-1] == "id":
        return None
    # A field's name with a further word, as in question_text, names something else.
    extended = {"_".join(words[:count]) for count in range(1, len(words))}
    spellings = {field.replace("_", ""): field for field in sorted(known - extended)}
    letters = "".join(words)
    if close := get_close_matches(letters, spellings, n=1, cutoff=_SIMILARITY):
        return spellings[close[0]]
    # In a name as short as task, two swapped letters fall below the cutoff.
    swapped = (field for one, field in spellings.items() if sorted(one) == sorted(letters))
    return next(swapped, None)
