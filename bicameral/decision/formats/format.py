"""What a decision model's format is: how its files are told apart, and how it is asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bicameral.decision.options import Side
from bicameral.decision.types import Question
from bicameral.errors import ConfigError
from bicameral.model.decision_model import DecisionModel
from bicameral.model.prompt import Prompt

Files = Callable[[str], dict[str, Any] | None]
"""Gives a JSON file of the model's repository by its name, or None if there is none."""


@dataclass(frozen=True)
class Asked:
    prompt: Prompt
    spellings: Sequence[Sequence[str]]
    """For each option, the ways to write its answer. The likeliest that is one token counts."""


@dataclass(frozen=True)
class Format:
    name: str
    """A reply's `protocol`."""
    recognise: Callable[[Files], DecisionModel | None]
    """Raises ConfigError for another version of this format."""
    ask: Callable[[Question, Sequence[str]], Asked]
    """Takes a question, and a code for each of its options."""


def unknown_format(evidence: str) -> ConfigError:
    problem = f"this is a decision model whose prompt Bicameral does not know: {evidence}"
    return ConfigError(f"{problem}. docs/decision-models.md lists those that it does", "source")


def sides(question: Question) -> tuple[str, ...] | None:
    """What no and yes mean, each of which may be empty. None for any other kind of question."""
    if question.kind == "noul":
        return "", ""
    found = tuple(one.description for one in question.options if isinstance(one, Side))
    return found if len(found) == len(question.options) else None
