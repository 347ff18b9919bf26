"""Loads decision_head.json: the label tokens and biases of a model trained to decide."""

import hashlib
import json
from pathlib import Path
from typing import Self

from pydantic import model_validator

from bicameral.config.decide import AdapterConfig
from bicameral.config.types import FIXED_OPTIONS, KINDS, Kind
from bicameral.config.validation import FileSchema, load_file
from bicameral.errors import ConfigError


class Slots(FileSchema):
    verbalizers: list[str]
    ranges: dict[str, tuple[int, int]]


class DecisionAdapter(FileSchema):
    verbalizer_ids: list[int]
    bias: list[float]
    slots: Slots
    prefix_token: str | int | None = None
    """Its text, or its id."""
    merged: bool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.verbalizer_ids)
        if not count == len(self.bias) == len(self.slots.verbalizers):
            raise ValueError("verbalizer_ids, bias and slots.verbalizers differ in length")
        for kind in KINDS:
            start, end = self.slots.ranges.get(kind, (0, 0))
            if not 0 <= start < end <= count:
                raise ValueError(f"slots.ranges.{kind} is missing or outside the {count} slots")
            if kind in FIXED_OPTIONS and end - start != len(FIXED_OPTIONS[kind]):
                raise ValueError(f"slots.ranges.{kind} must span {len(FIXED_OPTIONS[kind])} slots")
        return self

    @property
    def digest(self) -> str:
        numbers = json.dumps([self.verbalizer_ids, self.bias])
        return hashlib.sha256(numbers.encode()).hexdigest()[:16]

    def span(self, kind: Kind) -> slice:
        return slice(*self.slots.ranges[kind])


def load_adapter(config: AdapterConfig | None) -> DecisionAdapter | None:
    if config is None:
        return None
    key = "decide.head.adapter" if config.adapter else "decide.head.merged_head"
    if config.adapter and config.adapter.name == "adapter":
        for_vllm = config.adapter.with_name("adapter_vllm")
        if for_vllm.is_dir():
            raise ConfigError(f"this is the copy for PEFT; vLLM needs {for_vllm}", key)
    adapter = load_file(DecisionAdapter, adapter_file(config), key)
    if adapter.merged is not None and adapter.merged != (config.adapter is None):
        right = "merged_head" if adapter.merged else "adapter"
        raise ConfigError(f"the head file says merged: {adapter.merged}; set {right} instead", key)
    if config.adapter and not (config.adapter / "adapter_config.json").is_file():
        raise ConfigError(f"{config.adapter / 'adapter_config.json'} is missing", key)
    return adapter


def adapter_file(config: AdapterConfig) -> Path:
    return config.merged_head or Path(config.adapter or "", "decision_head.json")
