"""The wording of a stock model's prompt, by version.

Tasks, calibrations and users' thresholds depend on it, so a released version never changes.
`benchmarks/stock_prompts.py` compares candidates, and docs/accuracy.md has the figures.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bicameral.config.types import PromptForm, PromptVersion

LabelKind = Literal["letter", "name", "noul", "score"]
"""What the model writes to answer."""
CUE = "Answer:"


@dataclass(frozen=True)
class StockPrompt:
    instructions: Mapping[LabelKind, str] = field(default_factory=dict)
    """The prompt's first line."""
    delimiters: tuple[str, str] | None = None
    """Lines round the state, in place of `Text: ` ahead of it."""
    repeats_question: bool = False
    """After the state, where the question came first."""
    short_question: int = 0
    """`auto` puts the state first if the question and all its options have fewer characters."""
    cues: Mapping[LabelKind, str] = field(default_factory=dict)
    """What the reply is made to begin with, if not `CUE`."""
    sums_spellings: bool = False
    """Counts a label with or without its space, and with its first letter in either case."""
    sorts_names: bool = False
    """Where names are read, shows them sorted, so that the request's order cannot matter."""

    def cue(self, kind: LabelKind) -> str:
        return self.cues.get(kind, CUE)


PROMPTS: dict[tuple[PromptVersion, PromptForm], StockPrompt] = {
    (1, "chat"): StockPrompt(),
    (1, "plain"): StockPrompt(),
    (2, "chat"): StockPrompt(
        cues={
            "letter": "Answer: Option",
            "name": "Best option:",
            "noul": "Answer (Yes or No):",
            "score": "Answer (a number):",
        },
        short_question=160,  # So little text would hardly fill a block of the prefix cache.
        sorts_names=True,
    ),
    (2, "plain"): StockPrompt(sorts_names=True),
}
