"""Qwen3.5 and Qwen3-Next. Most layers have linear attention, and the prompt opens the thought."""

from bicameral.model.families.qwen3 import MARKERS
from bicameral.model.family import Family

FAMILY = Family(
    "qwen3.5",
    model_types="qwen3_5|qwen3_next",
    markers=(MARKERS,),
    attention=("self_attn", "linear_attn"),
    cpu_dtype="bfloat16",
)
