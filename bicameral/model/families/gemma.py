"""Gemma. Gemma 4 thinks in a channel, and its instruction-tuned tokenizers add no `<bos>`."""

from bicameral.model.family import Family, Markers

FAMILY = Family(
    "gemma",
    model_types=".*gemma",
    prefix="<bos>",
    image="<|image|>",
    markers=(
        Markers(
            "<|channel>thought",
            "<channel|>",
            after="",
            blank="\n",
            tool_call="<|tool_call>",
            fragments=("<|channel>",),
        ),
    ),
    adapter_strategy="tournament",
)
