"""Option labels: A to Z, then AA, AB and so on, keeping those that are one token."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, product
from string import ascii_uppercase

from bicameral.decision.prompt import Encoder
from bicameral.decision.types import MAX_OPTIONS
from bicameral.errors import BadRequest

_LONGEST = 3


@dataclass(frozen=True)
class Labels:
    texts: list[str]
    ids: list[int]

    def first(self, count: int) -> "Labels":
        if count > len(self.ids):
            raise BadRequest(
                f"this model's tokenizer has one-token labels for {len(self.ids)} options, "
                f"not {count}",
                "options",
            )
        return Labels(self.texts[:count], self.ids[:count])


def line_labels(encoder: Encoder) -> Labels:
    """The labels that are one token both alone and at the start of an option's line."""

    def token(label: str) -> int | None:
        alone = encoder.markup_ids(label)
        in_line = len(alone) == 1 and alone[0] in encoder.markup_ids(f"x\n{label}) y")
        return alone[0] if in_line else None

    return _keep(token)


def labels_between(encoder: Encoder, before: str, gap: str = "", after: str = "") -> Labels:
    """The labels that, with `gap` ahead of them, are one token between `before` and `after`."""

    def token(label: str) -> int | None:
        ids = encoder.continuation(before, gap + label)
        if ids is None or len(ids) != 1:
            return None
        closed = encoder.continuation(before, gap + label + after)
        return ids[0] if closed and closed[0] == ids[0] else None

    return _keep(token)


def _keep(token: Callable[[str], int | None]) -> Labels:
    candidates = (
        "".join(letters)
        for length in range(1, _LONGEST + 1)
        for letters in product(ascii_uppercase, repeat=length)
    )
    found = ((label, token_id) for label in candidates if (token_id := token(label)) is not None)
    kept = dict(islice(found, MAX_OPTIONS))
    return Labels(list(kept), list(kept.values()))
