"""What a read-out must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass

from bicameral.decision.labels import Labels
from bicameral.model.tokenizer import PromptTokenizer


@dataclass(frozen=True)
class Readout:
    labels: Callable[[PromptTokenizer, str], Labels | None]
    """The labels to show, whose texts are scored after a cue. None scores the options' names."""
    expected_reads: Callable[[int], int]
    """About how many engine requests a prompt with this many options takes."""
