"""What a call will cost an engine, estimated without a tokenizer."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from bicameral.api.backlog import CHARACTERS_PER_TOKEN, Prefill
from bicameral.api.limits import MAX_PARTS, MEDIA_KEYS
from bicameral.chat.http import COMPLETION_PATHS, GENERATING_PATHS, PROMPT_FIELDS
from bicameral.config.types import MEBIBYTE
from bicameral.decision.layouts import LONG_STATE
from bicameral.decision.readouts import READOUTS
from bicameral.decision.strategies import GROUP_SIZE, count_passes
from bicameral.decision.types import ModelInfo, Question, State, state_size, text_length
from bicameral.model.prompt import Image

_TOKENS_PER_PASS = 16
"""A prompt's own wording, or the part of a cache block that a further read computes again."""
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_COMPLETION_TOKENS = 16
_TEXT_FIELDS = (*PROMPT_FIELDS, "query", "documents", "text_1", "text_2")


def expected_passes(info: ModelInfo, question: Question) -> int:
    if question.task and question.task.single_read:
        return 1
    count, adaptation = len(question.options), info.adaptation(question)
    prompts = count_passes(adaptation, count)
    if adaptation == "tournament":
        count = min(count, GROUP_SIZE)
    readout = READOUTS[question.readout or info.readout]
    return prompts * (1 if info.is_trained else readout.expected_reads(count))


def size_factor(question: Question) -> int:
    """Each read carries a copy of the state, so each MiB of state counts as one more read."""
    return 1 + sum(len(p.data if isinstance(p, Image) else p) for p in _parts(question)) // MEBIBYTE


def read_prefill(info: ModelInfo, question: Question) -> Prefill:
    passes = expected_passes(info, question)
    prompts = min(passes, count_passes(info.adaptation(question), len(question.options)))
    asked = "".join([question.text, *question.options])
    layout = question.layout or info.defaults.layout or "auto"
    long = state_size(question.state) > max(len(asked), LONG_STATE) and not question.examples
    if layout == "state_first" or (layout == "auto" and long):
        text, prompts = _text(_parts(question)) + asked, 1
    else:
        text = asked + _text(_parts(question))
    other = passes * _TOKENS_PER_PASS + _image_tokens(question)
    return Prefill(text, other, prompts, question.cache_key)


def thought_prefill(question: Question, thoughts: int, budget: int | None) -> Prefill:
    text = "".join([_text(_parts(question)), question.text, *question.options])
    other = thoughts * _TOKENS_PER_PASS + _image_tokens(question)
    limit = math.inf if budget is None else budget
    return Prefill(text, other, thoughts, question.cache_key, observed=False, max_generated=limit)


def relayed_prefill(path: str, fields: dict[str, Any]) -> Prefill | None:
    """None for a route that does not run the model."""
    if path.endswith(("tokenize", "/render")):
        return None
    leaves = list(islice(_leaves([fields.get(name) for name in _TEXT_FIELDS]), 4 * MAX_PARTS))
    text = "".join(leaf for leaf in leaves if isinstance(leaf, str))
    ids = sum(len(leaf) for leaf in leaves if isinstance(leaf, list))
    salt = fields.get("cache_salt")
    return Prefill(
        text,
        ids + _TOKENS_PER_PASS,
        cache_key=salt if isinstance(salt, str) else None,
        observed=path in COMPLETION_PATHS and fields.get("stream") is True,
        max_generated=_token_limit(path, fields),
    )


def _token_limit(path: str, fields: dict[str, Any]) -> float:
    if path not in GENERATING_PATHS:
        return 0
    given = (fields.get(name) for name in _LIMIT_FIELDS)
    is_short = path == "/v1/completions" and "max_tokens" not in fields
    default = _COMPLETION_TOKENS if is_short else math.inf
    return next((limit for limit in given if type(limit) is int and limit > 0), default)


def _leaves(value: object) -> Iterator[object]:
    """In order, without inline media. A list of token ids is one leaf."""
    if isinstance(value, dict):
        value = [inner for key, inner in islice(value.items(), MAX_PARTS) if key not in MEDIA_KEYS]
    elif not (isinstance(value, list) and value and type(value[0]) is not int):
        yield value
        return
    yield None  # So that a limit on the leaves is a limit on the work.
    for item in value:
        yield from _leaves(item)


def _parts(question: Question) -> State:
    return (*(part for example in question.examples for part in example.state), *question.state)


def _text(parts: State) -> str:
    return "".join(part for part in parts if isinstance(part, str))


def _image_tokens(question: Question) -> int:
    return (state_size(question.state) - text_length(question.state)) // CHARACTERS_PER_TOKEN
