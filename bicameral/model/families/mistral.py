"""Mistral. Tokenizers from version 13 have `[THINK]`; the first Magistral wrote `<think>`."""

from bicameral.model.family import THINK_TAGS, Family, Markers

FAMILY = Family(
    "mistral",
    model_types="mistral|ministral|mixtral|pixtral|transformer$",  # The last is from params.json.
    markers=(Markers("[THINK]", "[/THINK]", after="", tool_call="[TOOL_CALLS]"), THINK_TAGS),
    skips_thought=True,
)
