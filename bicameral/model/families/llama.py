"""Llama. Meta's models have no thinking channel; those distilled from DeepSeek-R1 use `<think>`."""

from bicameral.model.family import Family

FAMILY = Family("llama", model_types="m?llama")
