"""The wording of a stock model's prompt, by version.

Tasks, calibrations and users' thresholds depend on it, so a released version never changes.
Version 2 was chosen on training rows. The cue helped most, and then the solved options.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bicameral.config.types import Kind, PromptForm, PromptVersion

LabelKind = Literal["letter", "name", "noul", "score"]
"""What the model writes to answer."""
CUE = "Answer:"
_SHORT = 160
"""Characters of a question with its options. So few gain little from the prefix cache."""


@dataclass(frozen=True)
class StockPrompt:
    instructions: Mapping[LabelKind, str] = field(default_factory=dict)
    """The prompt's first line."""
    repeat_below: Mapping[Kind, int] = field(default_factory=dict)
    """A question that came first is repeated after the state, if it is shorter than this."""
    state_first_below: Mapping[Kind, int] = field(default_factory=dict)
    """`auto` puts the state ahead of a question that is shorter than this."""
    solves_letters_below: int = 0
    """Lettered options are also shown as solved examples, if their list is shorter than this."""
    cues: Mapping[LabelKind, str] = field(default_factory=dict)
    """What the reply is made to begin with, if not `CUE`."""
    sorts_names: bool = False
    """Where names are read, shows them sorted, so that the request's order cannot matter."""

    def cue(self, kind: LabelKind) -> str:
        return self.cues.get(kind, CUE)


PROMPTS: dict[tuple[PromptVersion, PromptForm], StockPrompt] = {
    (1, "chat"): StockPrompt(),
    (1, "plain"): StockPrompt(),
    (2, "chat"): StockPrompt(
        instructions={
            "letter": "Read the text, compare it with every option, "
            "and choose the one that matches it most closely."
        },
        cues={
            "letter": "Answer: Option",
            "name": "Best option:",
            "noul": "Answer (Yes or No):",
            "score": "Answer (a number):",
        },
        solves_letters_below=1000,
        repeat_below={"noul": _SHORT},
        state_first_below={"choice": _SHORT},
        sorts_names=True,
    ),
    (2, "plain"): StockPrompt(sorts_names=True),
}
