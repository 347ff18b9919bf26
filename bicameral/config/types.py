"""The types and limits that the config and requests have in common."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MEBIBYTE = 1 << 20

Strategy = Literal["single", "tournament", "permute", "rotate"]
Layout = Literal["auto", "question_first", "state_first"]
PromptForm = Literal["chat", "plain"]
PromptVersion = Literal[1, 2]
TournamentMerge = Literal["odds", "jev"]
Component = Literal["attention", "mlp"]
ThinkingMode = Literal["off", "auto", "on"]

Name = Annotated[str, Field(min_length=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0)]
LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


SingleKind = Literal["noul", "score", "choice"]
"""The kinds that have one answer. "noul" is TypeSafe's name for a yes-or-no question."""
Kind = Literal[SingleKind, "multilabel"]

KINDS: tuple[Kind, ...] = ("noul", "score", "choice")
"""Those that a model answers in one pass."""
MAX_OPTIONS = 256
FIXED_OPTIONS: dict[Kind, tuple[str, ...]] = {
    "noul": ("false", "true"),
    "score": ("0", "1", "2", "3", "4", "5"),
}


def _not_one(count: int) -> int:
    if count == 1:
        raise ValueError("must be at least 2, or 0 for none")
    return count


Shortlist = Annotated[int, Field(ge=0, le=MAX_OPTIONS), AfterValidator(_not_one)]
"""How many of the likeliest options a language model is shown. Zero is no shortlist."""
