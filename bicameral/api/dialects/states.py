"""From a request's JSON to a state: its texts and images, in order."""

import json
from typing import Any

from bicameral.api.images import ImageLoader
from bicameral.decision.types import State
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image

_ENCODER = json.JSONEncoder(ensure_ascii=False)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value)


async def read_state(value: Any, images: ImageLoader, field: str) -> State:
    if not isinstance(value, list):
        return () if value is None else (as_text(value),)
    return tuple([await _read_part(part, images, f"{field}[{i}]") for i, part in enumerate(value)])


def truncated_state(state: State, characters: int | None) -> State:
    """The first so many characters of its texts, and all of its images."""
    if characters is None:
        return state
    kept: list[str | Image] = []
    for part in state:
        if isinstance(part, Image):
            kept.append(part)
        elif characters > 0 or not part:
            kept.append(part[:characters])
            characters -= len(part)
    return tuple(kept)


async def _read_part(part: Any, images: ImageLoader, field: str) -> str | Image:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image_url", "image_url": {"url": url} | url}:
            return await images.load(url, field)
        case {"image": url} if part.keys() <= {"image", "type"}:
            return await images.load(url, field)
        case {"image": str(url)} if url.startswith("data:image/"):
            raise BadRequest("give the image a part of its own, without other keys", field)
        # With other keys it is a record of the caller's own, which happens to have a type.
        case {"type": "text" | "image_url" | "image" as kind} if part.keys() <= {"type", kind}:
            raise BadRequest(f"a part of type {kind} needs a string in {kind}", field)
        case _:
            return as_text(part)
