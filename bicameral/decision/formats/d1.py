"""Liquid AI's d1-3B. It is read from the log-probabilities of its reply's first token."""

import json
from collections.abc import Sequence
from contextlib import suppress
from string import ascii_letters, ascii_uppercase

from bicameral.decision.formats.format import Asked, Files, Format, sides, unknown_format
from bicameral.decision.options import parts_of
from bicameral.decision.types import Question
from bicameral.model.decision_model import DecisionModel
from bicameral.model.prompt import Image, Markup

_NAME = "d1-lfm2-v1"
_OPENING = Markup("<|startoftext|><|im_start|>user\n")
_CLOSING = Markup("<|im_end|>\n<|im_start|>assistant\n")

_Worded = tuple[str, Sequence[Sequence[str]]]


def _recognise(files: Files) -> DecisionModel | None:
    config = files("config.json") or {}
    own_class = str((config.get("auto_map") or {}).get("AutoModel"))
    if not own_class.startswith("modeling_d1"):
        return None
    if (own_class, config.get("model_type")) != ("modeling_d1.D1Model", "lfm2_vl"):
        raise unknown_format(f"it is a {own_class} on {config.get('model_type')}")
    return DecisionModel(_NAME, tuple(ascii_uppercase))


def _ask(question: Question, codes: Sequence[str]) -> Asked:
    if meanings := sides(question):
        text, spellings = _yes_or_no(*meanings)
    elif question.kind == "score" or question.ordered:
        text, spellings = _score(question.options)
    else:
        text, spellings = _choice(question.options, codes)
    state = [*map(_indented, question.state), "\n\n\nQUESTION:\n"] if any(question.state) else []
    return Asked([_OPENING, *state, question.text, text, _CLOSING], spellings)


def _yes_or_no(no: str, yes: str) -> _Worded:
    meanings = f"\nYes: {yes or None}\nNo: {no or None}" if no or yes else ""
    spellings = [["no", "No", "NO"], ["yes", "Yes", "YES"]]
    return f"{meanings}\n\nReply with yes or no only.", spellings


def _score(levels: Sequence[str]) -> _Worded:
    lines = "\n".join(f"{digit} {level}" for digit, level in enumerate(levels))
    closing = f"Reply with a single digit 0-{len(levels) - 1} only."
    return f"\n\n{lines}\n\n{closing}", [[str(digit)] for digit in range(len(levels))]


def _choice(options: Sequence[str], codes: Sequence[str]) -> _Worded:
    parts = list(map(parts_of, options))
    names = [name.strip() for name, _ in parts]
    if len(set(names) & set(ascii_letters)) == len(names):
        codes = names
    texts = (description or name.replace("_", " ") for name, description in parts)
    lines = "\n".join(f"{code} {text}" for code, text in zip(codes, texts, strict=True))
    spellings = [[code, f" {code}"] for code in codes]
    return f"\n\nOptions:\n{lines}\n\nReply with the option code only.", spellings


def _indented(part: str | Image) -> str | Image:
    """It was trained on indented JSON, and a request's object arrives on one line."""
    if isinstance(part, str) and part.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if json.dumps(value := json.loads(part), ensure_ascii=False) == part:
                return json.dumps(value, ensure_ascii=False, indent=2)
    return part


FORMAT = Format(_NAME, _recognise, _ask)
