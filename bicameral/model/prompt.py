"""A prompt before it is tokenized, and after."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Image:
    """An encoded image that is known to open."""

    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Markup:
    """Text from the template or from us. Only here are control tokens encoded as such."""

    text: str


Part = str | Markup | Image
Prompt = Sequence[Part]


@dataclass(frozen=True)
class Tokens:
    """A prompt, with one placeholder in `ids` for each image."""

    ids: list[int]
    images: tuple[Image, ...] = ()
    cache_key: str | None = None
    affinity: str | None = None
    """The routing key. Prompts with the same key share a prefix, and go to the same replica."""

    def with_affinity(self, affinity: str | None) -> "Tokens":
        return replace(self, affinity=affinity)

    def extended(self, ids: Sequence[int]) -> "Tokens":
        return replace(self, ids=[*self.ids, *ids])
