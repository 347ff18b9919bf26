"""gpt-oss. In its Harmony format, the thought and the answer are messages on two channels."""

from bicameral.model.family import Family, Markers

_FINAL = "<|channel|>final<|message|>"
_FIXED = "the Harmony format fixes how a reply is split"

FAMILY = Family(
    "gpt-oss",
    model_types="gpt_oss",
    markers=(
        Markers("<|channel|>analysis<|message|>", "<|end|>", after=f"<|start|>assistant{_FINAL}"),
    ),
    answer_header=_FINAL,
    harmony=True,
    efforts=("high", "medium", "low"),
    attention=("attn", "self_attn"),
    unsupported={
        "chat.starts_in_thought": _FIXED,
        "profile.think_start": _FIXED,
        "profile.think_end": _FIXED,
    },
)
