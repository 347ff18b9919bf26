"""What the Engine tells the other deployments about its model.

They take the tokenizer from here and not from the hub, so that it cannot differ from the engine's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bicameral.decision.head import Head
from bicameral.decision.tasks import Task
from bicameral.decision.types import Kind
from bicameral.profile import Profile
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
    hybrid: bool = False
    """Whether some layers keep a recurrent state in place of keys and values."""
    steering: Catalog = field(default_factory=Catalog)
