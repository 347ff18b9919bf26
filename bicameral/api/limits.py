"""The fixed limits on a request's shape. Each is set well above real use."""

import math
from collections.abc import Iterable
from typing import Any

from bicameral.chat.http import MAX_STOPS
from bicameral.errors import BadRequest, TooLarge

MAX_EXAMPLES = 2048
MAX_PARTS = 20_000
"""Of a chat, or of a request's states. Each part takes Python's time, in a replica's one loop."""
_MAX_JSON_DEPTH = 64
_MAX_VALUES = 4_000_000
_MAX_CHOICES = 128
_MAX_SEQUENCES = 2048
_MAX_STOP_LENGTH = 1024
_MAX_IDS = 1024
"""Longer lists have been reported to kill vLLM's engine."""
_MAX_TOKENIZE_LENGTH = 4_000_000

MEDIA_KEYS = ("image_url", "audio_url", "video_url", "input_audio", "image_embeds")
_STOP_FIELDS = ("stop", "stop_sequences")
_ID_FIELDS = ("allowed_token_ids", "logit_bias", "stop_token_ids")
_CHAT_FIELDS = ("messages", "system", "tools")
_TOKENIZED_FIELDS = ("prompt", "messages", "tools", "chat_template_kwargs")
_PART_KEYS = ("content", "tool_calls", "output", "state", "instructions")
_BATCH_FIELDS = "prompt input documents queries items text_1 text_2 data_1 data_2".split()


def too_deep() -> BadRequest:
    return BadRequest(f"the JSON is nested past the limit of {_MAX_JSON_DEPTH} levels", "body")


def check_json(value: Any) -> None:
    level, count = [value], 0
    for _ in range(_MAX_JSON_DEPTH + 1):
        if (count := count + len(level)) > _MAX_VALUES:
            raise TooLarge(f"the JSON has more than the limit of {_MAX_VALUES} values", "body")
        kinds = set(map(type, level))  # Millions of values are too many for a loop in Python.
        if float in kinds and (math.inf in level or -math.inf in level):  # As 1e999 is parsed.
            raise BadRequest("not valid JSON: a number is out of range", "body")
        if kinds.isdisjoint((list, dict)):
            return
        below: list[Any] = []
        for item in level:
            if (kind := type(item)) is list or kind is dict:
                below += item if kind is list else item.values()
        level = below
    raise too_deep()


def check_relayed(path: str, fields: dict[str, Any]) -> int:
    """Checks an OpenAI API request's limits. Returns how many sequences it will run."""
    for field in _STOP_FIELDS:
        stops = fields.get(field)
        _check_length(stops if isinstance(stops, list) else None, MAX_STOPS, field, "strings")
        for stop in stops if isinstance(stops, list) else [stops]:
            _check_length(stop, _MAX_STOP_LENGTH, field, "characters in a string")
    for field in _ID_FIELDS:
        _check_length(fields.get(field), _MAX_IDS, field, "token ids")
    check_parts(fields, [*_CHAT_FIELDS, *["input"] * (path == "/v1/responses")])
    if path.endswith("tokenize"):
        sizes = {field: _characters(fields.get(field)) for field in _TOKENIZED_FIELDS}
        if (total := sum(sizes.values())) > _MAX_TOKENIZE_LENGTH:
            problem = f"has {total} characters, over the limit of {_MAX_TOKENIZE_LENGTH}"
            raise BadRequest(problem, max(sizes, key=sizes.__getitem__))
        return 1

    choices = _parse_count(fields.get("n"))
    if choices > _MAX_CHOICES:
        raise BadRequest(f"is over the limit of {_MAX_CHOICES}", "n")
    # The list under `input` of a response is one conversation.
    batched = () if path == "/v1/responses" else _BATCH_FIELDS
    prompts, field = max(((_batch_size(fields.get(f)), f) for f in batched), default=(1, "n"))
    if (sequences := prompts * choices) > _MAX_SEQUENCES:
        raise BadRequest(f"makes {sequences} sequences, over the limit of {_MAX_SEQUENCES}", field)
    return sequences


def count_parts(value: object) -> int:
    """A list's items, with the parts and calls inside them. It stops once past the limit."""
    count, level = 0, [value] if isinstance(value, list) else []
    while level and (count := count + sum(map(len, level))) <= MAX_PARTS:
        items = (item for one in level for item in one if isinstance(item, dict))
        level = [v for item in items for v in map(item.get, _PART_KEYS) if isinstance(v, list)]
    return count


def check_parts(fields: dict[str, Any], names: Iterable[str]) -> None:
    count = 0
    for name in names:
        if (count := count + count_parts(fields.get(name))) > MAX_PARTS:
            raise BadRequest(f"is over the limit of {MAX_PARTS} messages and parts", name)


def _characters(value: object) -> int:
    """Of all its strings but inline media, which is not tokenized as text."""
    count, waiting = 0, [value]
    while waiting:
        if isinstance(item := waiting.pop(), dict):
            waiting += (inner for key, inner in item.items() if key not in MEDIA_KEYS)
        elif isinstance(item, list):
            waiting += item if item and type(item[0]) is not int else ()
        elif isinstance(item, str):
            count += len(item)
    return count


def _check_length(value: object, limit: int, field: str, unit: str) -> None:
    if isinstance(value, str | list | dict) and len(value) > limit:
        raise BadRequest(f"has {len(value)} {unit}, over the limit of {limit}", field)


def _batch_size(value: object) -> int:
    """A list of token ids is one prompt."""
    return len(value) if isinstance(value, list) and value and not isinstance(value[0], int) else 1


def _parse_count(value: Any) -> int:
    """Parses a count as leniently as vLLM does. vLLM itself refuses one that it cannot parse."""
    try:
        return max(1, int(value if isinstance(value, int) else float(value)))
    except (TypeError, ValueError, OverflowError):
        return 1
