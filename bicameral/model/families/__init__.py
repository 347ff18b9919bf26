"""The model families. To add one, write its file and list it here."""

import re

from bicameral.errors import ConfigError
from bicameral.model.families import gemma, gpt_oss, llama, mistral, qwen3, qwen3_5, smollm3
from bicameral.model.family import Family

# For every other model. It has only the `<think>` markers. Released configs call it "qwen".
GENERIC = Family("qwen", model_types="")
FAMILIES = (
    gemma.FAMILY,
    gpt_oss.FAMILY,
    llama.FAMILY,
    mistral.FAMILY,
    qwen3_5.FAMILY,
    qwen3.FAMILY,
    smollm3.FAMILY,
    GENERIC,
)
"""The first whose `model_types` matches is used."""


def find_family(model_type: str, name: str | None = None) -> Family:
    """The family called `name`, or else the one that `model_type` belongs to."""
    for family in FAMILIES:
        if family.name == name or (name is None and re.match(family.model_types, model_type)):
            return family
    known = ", ".join(family.name for family in FAMILIES)
    raise ConfigError(f"there is no {name!r}; the families are {known}", "profile.family")
