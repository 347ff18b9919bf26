"""What d3 and Decider share: decision_config.json, the list of options, and Qwen's chat turns."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from bicameral.config.validation import FileSchema
from bicameral.decision.formats.format import Asked, Files, sides, unknown_format
from bicameral.decision.types import Question
from bicameral.errors import field_path
from bicameral.model.decision_model import CodeReadout, DecisionModel
from bicameral.model.prompt import Markup, Prompt

CONFIG_FILE = "decision_config.json"
_VARIANT_KEYS = ("prompt_", "temperature_", "midloop")
"""Models that change the prompt, the temperature or the layers have keys that start so."""
_CONTEXT = 32_768
"""About the longest prompt that they were trained on. Each is computed in one step."""
_SIDES = ("No / false", "Yes / true")


class _Config(FileSchema):
    codes: Annotated[tuple[str, ...], Field(min_length=10)]
    token_ids: tuple[int, ...]
    temperature: Annotated[float, Field(gt=0)]
    attention_mode: Literal["causal", "noncausal_full_attention"]
    pooling: Literal["last"] = "last"
    max_length: Annotated[int, Field(ge=1)] | None = None


def load(name: str, files: Files, marker: str | None = None) -> DecisionModel:
    fields, backbone = files(CONFIG_FILE) or {}, files("config.json") or {}
    if variant := [key for key in fields if key.startswith(_VARIANT_KEYS)]:
        raise unknown_format(f"its {CONFIG_FILE} has {variant[0]}")
    if backbone.get("model_type") != "qwen3_5":
        raise unknown_format(f"its model_type is {backbone.get('model_type')}, not qwen3_5")
    try:
        config = _Config.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{CONFIG_FILE}, {field_path(fault['loc'])}"
        raise unknown_format(f"in its {where}: {fault['msg']}") from None
    positions = backbone.get("text_config", {}).get("max_position_embeddings", _CONTEXT)
    readout = CodeReadout(
        token_ids=config.token_ids,
        temperature=config.temperature,
        causal=config.attention_mode == "causal",
        marker=marker,
        context=min(_CONTEXT, positions, config.max_length or _CONTEXT),
    )
    return DecisionModel(name, config.codes, readout)


def option_lines(question: Question, codes: Sequence[str]) -> str:
    texts: Sequence[str] = question.options
    if meanings := sides(question):
        texts = [meaning or default for meaning, default in zip(meanings, _SIDES, strict=True)]
    return "\n".join(f"{code}: {text}" for code, text in zip(codes, texts, strict=True))


def in_chat(system: str, content: Prompt, codes: Sequence[str]) -> Asked:
    opening = Markup(f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n")
    closing = Markup("<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
    return Asked([opening, *content, closing], [[code] for code in codes])
