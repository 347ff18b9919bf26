"""One model's prompt conventions: its family's, narrowed by its template and by the config."""

from collections.abc import Container
from dataclasses import dataclass, replace

from bicameral.config.model import ModelConfig, ProfileConfig
from bicameral.errors import ConfigError
from bicameral.model.families import find_family
from bicameral.model.family import Family, Markers


@dataclass(frozen=True)
class Profile:
    family: Family
    prefix: str
    """Starts a decision adapter's prompt."""
    text_prefix: str
    """Starts a plain prompt, if the tokenizer adds nothing there itself."""
    image: str | None
    """The text that stands for one image; None for a model that takes none."""
    markers: Markers | None
    """None for a model with no thinking channel."""
    answer_header: str
    """Follows the template's text in a decision prompt."""


def resolve_profile(
    config: ProfileConfig,
    model_type: str,
    chat_template: str | None,
    added_tokens: Container[str],
    engine_image: str | None,
    bos_token: str | None = None,
) -> Profile:
    family, template = find_family(model_type, config.family), chat_template or ""
    markers = _markers(config, family, template)
    # A tokenizer leaves the token out when its template writes it, or chat would have two.
    text_prefix = (bos_token or "") if "bos_token" in template else ""
    text_prefix = family.prefix if family.prefix in added_tokens else text_prefix
    renamed = engine_image and family.image and family.image in added_tokens
    skips = family.skips_thought and markers
    return Profile(
        family=family,
        prefix=family.prefix if config.prefix is None else config.prefix,
        text_prefix=text_prefix if config.prefix is None else config.prefix,
        image=config.image or (family.image if renamed else engine_image),
        markers=markers,
        answer_header=markers.empty_thought if markers and skips else family.answer_header,
    )


def refuse_unsupported(model: ModelConfig, profile: Profile) -> None:
    """Fails on a setting that this model's family cannot honour."""
    unsupported = dict(profile.family.unsupported)
    if profile.markers is None:
        keys = ("chat.starts_in_thought", "chat.finish_thinking", "chat.closing_phrase")
        unsupported |= dict.fromkeys(keys, "it has no thinking channel; see profile")
    for key, reason in unsupported.items():
        section, name = key.split(".")
        if name in getattr(model, section).model_fields_set:
            raise ConfigError(f"this {profile.family.name} model cannot honour it: {reason}", key)


def _markers(config: ProfileConfig, family: Family, template: str) -> Markers | None:
    mentioned = [one for one in family.markers if one.start in template or one.end in template]
    default = (mentioned or family.markers)[0]
    thinks = bool(mentioned or config.think_start or config.think_end)
    if not (thinks if config.thinks is None else config.thinks):
        return None
    markers = replace(default, start=config.think_start or default.start)
    markers = replace(markers, end=config.think_end or default.end)
    after = config.after_thought
    return markers if after is None else replace(markers, after=after, blank=after)
