"""The state of one HTTP request, shared by our code above and below vLLM's serving classes."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from bicameral.chat.choice_parser import ParserRules
from bicameral.chat.options import ReplyOptions
from bicameral.steering.settings import Controls


@dataclass
class ChoiceRecord:
    token_ids: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    thought_tokens: int = 0
    finish_reason: str | None = None


@dataclass
class PromptRecord:
    engine_input: dict[str, Any]
    token_ids: list[int]
    rules: ParserRules
    """The markers, and where the reply starts. Stops are added when generation begins."""
    cached_tokens: int = 0
    choices: list[ChoiceRecord] = field(default_factory=list)


@dataclass
class Exchange:
    options: ReplyOptions
    controls: Controls
    model_name: str
    """As the caller spelled it."""
    splits: bool
    """Whether the reply has separate fields for thought and answer. A completion does not."""
    default_limit: int | None = None
    """The configured token limit, when the request gives none."""
    prompts: list[PromptRecord] = field(default_factory=list)
    started: bool = False
    """Whether the engine has answered, after which a failure can no longer be a status."""
    failure: Exception | None = None

    @property
    def choices(self) -> list[ChoiceRecord]:
        return [choice for prompt in self.prompts for choice in prompt.choices]

    @property
    def thought_tokens(self) -> int:
        return sum(choice.thought_tokens for choice in self.choices)


# vLLM's serving classes carry nothing of ours from the request down to the engine.
current_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
current_caller: ContextVar[str | None] = ContextVar("caller")
