"""Rows of Rasa's NLU training data, in YAML: each example's `text`, and its intent as `label`."""

import re
from collections.abc import Iterator

import yaml

from bicameral.data.rows import Row
from bicameral.data.sources import Source
from bicameral.errors import BadFile

_OPENING = re.compile(r"---|\w+:(\s|$)")
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\s*\{[^\[\]]+\])")


def is_rasa(source: Source) -> bool:
    with source.text() as file:
        lines = (line for line in file if line.strip() and not line.startswith("#"))
        first = next(lines, "")
        if not _OPENING.match(first):
            return False
        return first.startswith("nlu:") or any(line.startswith("nlu:") for line in lines)


def rasa_rows(source: Source) -> Iterator[Row]:
    """Entity marks are removed. Synonyms, patterns and lookup tables are not rows."""
    try:
        with source.text() as file:
            # Nodes know their lines, and leave an intent named `yes` as text.
            document = yaml.compose(file, yaml.BaseLoader)
        for item in _items(_fields(document).get("nlu")):
            fields = _fields(item)
            if "intent" in fields and "examples" in fields:
                for number, example in _examples(fields["examples"]):
                    text = _ENTITY.sub(r"\1", example)
                    yield Row(source.path, number, {"text": text, "label": _text(fields["intent"])})
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise BadFile(f"{source.path} is not Rasa's YAML: {cause}") from None


def _examples(node: yaml.Node) -> Iterator[tuple[int, str]]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield item.start_mark.line + 1, _text(_fields(item).get("text", item))
        return
    for number, line in enumerate(_text(node).split("\n"), node.start_mark.line + 2):
        if line.strip().startswith("-"):
            yield number, line.strip().removeprefix("-").strip()
        elif line.strip() and not line.strip().startswith("#"):
            raise yaml.YAMLError(f"the example on line {number} does not start with a dash")


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {_text(key): value for key, value in pairs}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise yaml.YAMLError(f"line {node.start_mark.line + 1} should hold text")
    return str(node.value)
