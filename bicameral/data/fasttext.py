"""Rows of fastText's format: on each line a `text`, and its `label` after `__label__`."""

import re
from collections.abc import Iterator

from bicameral.data.rows import Row
from bicameral.data.sources import Source

_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: , |\s*)")


def is_fasttext(source: Source) -> bool:
    with source.text() as file:
        return bool(_LABEL.search(next(filter(str.strip, file), "")))


def fasttext_rows(source: Source) -> Iterator[Row]:
    with source.text() as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            labels = _LABEL.findall(line)
            cells = {"text": _LABEL.sub("", line).strip(), "label": labels}
            joined = any("," in label for label in labels)
            problem = "its label runs into a comma; put a space after the label" if joined else None
            yield Row(source.path, number, cells, problem=problem)
