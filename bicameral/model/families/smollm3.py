"""SmolLM3. Its template puts one newline after a thought, where Qwen's puts two."""

from dataclasses import replace

from bicameral.model.family import THINK_TAGS, Family

FAMILY = Family("smollm3", model_types="smollm3", markers=(replace(THINK_TAGS, after="\n"),))
