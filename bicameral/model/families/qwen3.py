"""Qwen3. The model opens its own thought, and `enable_thinking` switches it off."""

from dataclasses import replace

from bicameral.model.family import THINK_TAGS, Family

MARKERS = replace(THINK_TAGS, tool_call="<tool_call>")
FAMILY = Family("qwen3", model_types="qwen3", markers=(MARKERS,))
