"""Routing keys for requests that share a cached prefix, and the replica for each key."""

import hashlib
import json
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bicameral.decision.strategies import split_evenly
from bicameral.decision.types import Question, state_size
from bicameral.model.prompt import Image, Tokens

_MIN_PREFIX_LENGTH = 160
"""In characters: about one block of the cache."""
_CHAT_PREFIX_LENGTH = 1024
_SAMPLED_BYTES = 4096
_MAX_IMBALANCE = 1.25


def key_of(parts: Iterable[str | Image]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        data = part.data if isinstance(part, Image) else part[:_SAMPLED_BYTES].encode()
        digest.update(data[-_SAMPLED_BYTES:] + b"\0")
    return digest.hexdigest()


def pass_affinity(question: Question, shown: Sequence[int], *, state_first: bool) -> str | None:
    """Each group of a tournament has a key of its own, so that the groups run side by side."""
    options = [question.options[index] for index in shown]
    partial = len(shown) < len(question.options)
    if partial and list(shown) not in map(list, split_evenly(len(question.options))):
        # The options of a tournament's final depend on the state, so only the state recurs.
        if not state_first:
            return None
        partial = False
    examples = [part for example in question.examples for part in example.state]
    shared = (*examples, *(question.state if state_first else (question.text, *options)))
    if state_size(shared) < _MIN_PREFIX_LENGTH:
        return None
    return key_of([*shared, *options] if partial and state_first else shared)


def prompt_affinity(prompt: Tokens) -> str:
    """The key of one whole prompt, so that reads which extend it go to the same replica."""
    return key_of([str(hash(tuple(prompt.ids))), *prompt.images])


def text_affinity(fields: Sequence[Any]) -> str | None:
    """The key of a chat's start, which later turns and chats with its system prompt share."""
    opening = ""
    for piece in json.JSONEncoder().iterencode(fields):
        if len(opening := opening + piece[:_CHAT_PREFIX_LENGTH]) >= _CHAT_PREFIX_LENGTH:
            return key_of([opening[:_CHAT_PREFIX_LENGTH]])
    return None


def choose_replica(key: str | None, loads: Mapping[str, int], target_load: float) -> str:
    """Rendezvous hashing with bounded loads: a key's replica, unless it is busy and others not."""
    if not key:
        return min(loads, key=lambda replica: (loads[replica], random.random()))
    bound = max(target_load, _MAX_IMBALANCE * sum(loads.values()) / len(loads))
    free = (replica for replica, load in loads.items() if load < bound)
    return max(free, key=lambda replica: key_of([key, replica]))
