"""Option labels: A to Z, then AA, AB and so on, keeping those that are one token."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice, product
from string import ascii_uppercase

from bicameral.config.types import MAX_OPTIONS
from bicameral.errors import BadRequest
from bicameral.model.tokenizer import PromptTokenizer

LABEL_LINE = r"\(?[A-Z]{1,3}\)"

_MAX_LABEL_LENGTH = 3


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


def line_labels(tokenizer: PromptTokenizer) -> Labels:
    """The labels that are one token both alone and at the start of an option's line."""

    def token(label: str) -> int | None:
        alone = tokenizer.markup_ids(label)
        in_line = len(alone) == 1 and alone[0] in tokenizer.markup_ids(f"x\n{label}) y")
        return alone[0] if in_line else None

    return _keep(token)


def labels_between(
    tokenizer: PromptTokenizer, before: str, gap: str = "", after: str = ""
) -> Labels:
    """The labels that, with `gap` ahead of them, are one token between `before` and `after`."""

    def token(label: str) -> int | None:
        ids = tokenizer.continuation(before, gap + label)
        if ids is None or len(ids) != 1:
            return None
        closed = tokenizer.continuation(before, gap + label + after)
        return ids[0] if closed and closed[0] == ids[0] else None

    return _keep(token)


def _keep(token: Callable[[str], int | None]) -> Labels:
    candidates = (
        "".join(letters)
        for length in range(1, _MAX_LABEL_LENGTH + 1)
        for letters in product(ascii_uppercase, repeat=length)
    )
    found = ((label, token_id) for label in candidates if (token_id := token(label)) is not None)
    kept = dict(islice(found, MAX_OPTIONS))
    return Labels(list(kept), list(kept.values()))


def indent_lookalikes(option: str, line_start: str = LABEL_LINE) -> str:
    """Indents each line of a multi-line option that could be mistaken for another option."""
    return re.sub(rf"(?<=[\n\r])(?={line_start})", "  ", option)


def option_lines(marks: Iterable[str], options: Iterable[str]) -> str:
    pairs = zip(marks, options, strict=True)
    return "\n".join(mark + indent_lookalikes(option) for mark, option in pairs)
