"""What a model's family implies about its prompts and its thinking channel."""

from collections.abc import Container
from dataclasses import dataclass

from bicameral.config import Family, ProfileConfig


@dataclass(frozen=True)
class Markers:
    start: str
    end: str
    after: str
    """What the model writes between `end` and its answer."""


@dataclass(frozen=True)
class Profile:
    family: Family
    prefix: str
    image: str | None
    """The text that stands for one image; None for a model that takes none."""
    markers: Markers | None
    """None for a model with no thinking channel."""


_MARKERS = {
    "qwen": Markers("<think>", "</think>", "\n\n"),
    "gemma": Markers("<|channel>thought", "<channel|>", ""),
}
_GEMMA_IMAGE = "<|image|>"


def resolve_profile(
    config: ProfileConfig,
    model_type: str,
    chat_template: str | None,
    added_tokens: Container[str],
    engine_image: str | None,
) -> Profile:
    family = config.family or ("gemma" if "gemma" in model_type else "qwen")
    usual = _MARKERS[family]
    markers = Markers(
        config.think_start or usual.start,
        config.think_end or usual.end,
        usual.after if config.after_thought is None else config.after_thought,
    )
    thinks = config.thinks
    if thinks is None:
        in_template = any(text in (chat_template or "") for text in (markers.start, markers.end))
        thinks = in_template or bool(config.think_start or config.think_end)

    # vLLM names Gemma 4's placeholder by the spelling of Gemma 3n.
    gemma4 = engine_image is not None and family == "gemma" and _GEMMA_IMAGE in added_tokens
    usual_prefix = "<bos>" if family == "gemma" else ""
    return Profile(
        family=family,
        prefix=usual_prefix if config.prefix is None else config.prefix,
        image=config.image or (_GEMMA_IMAGE if gemma4 else engine_image),
        markers=markers if thinks else None,
    )
