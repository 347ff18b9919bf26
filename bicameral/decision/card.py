"""What the Engine tells the other deployments about its model.

They take the tokenizer from here and not from the hub, so that it cannot differ from the engine's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bicameral.decision.head import Head
from bicameral.decision.tasks import Task
from bicameral.decision.types import Kind
from bicameral.errors import ModelChanged
from bicameral.model.profile import Profile
from bicameral.steering.settings import Catalog


@dataclass(frozen=True)
class ModelCard:
    model_type: str
    context: int
    profile: Profile
    tokenizer_json: str = field(repr=False)
    end_of_text: int
    chat_template: str | None = field(repr=False)
    special_tokens: dict[str, Any]
    template_defaults: dict[str, Any]
    head: Head | None
    temperatures: dict[Kind, float]
    tasks: Mapping[str, Task] = field(default_factory=dict)
    dtype: str = "float32"
    """The type that the engine computes in."""
    hybrid: bool = False
    """Whether some layers keep a recurrent state in place of keys and values."""
    steering: Catalog = field(default_factory=Catalog)
    edition: str = ""
    """A digest of the files that were loaded. A later replica may find others in their place."""


def check_edition(expected: str, found: str) -> None:
    """One task's options over another's head would give wrong answers without a sign."""
    if expected != found:
        raise ModelChanged("a new replica found changed files for this model; try again")
