"""What a repository's files say about a model that was trained to decide."""

from dataclasses import dataclass

READOUT_FILE = "readout.safetensors"


@dataclass(frozen=True)
class CodeReadout:
    """A matrix with a row for each code, in place of `lm_head`. Such a model writes no text."""

    token_ids: tuple[int, ...]
    """The codes' tokens, by which the tokenizer is checked."""
    temperature: float
    causal: bool
    marker: str | None
    """The token whose hidden state is read. None is the prompt's last."""
    context: int
    """In tokens, unless the operator sets it."""


@dataclass(frozen=True)
class DecisionModel:
    format: str
    codes: tuple[str, ...]
    """A choice's options are listed under these."""
    readout: CodeReadout | None = None
