"""Labelled rows as a request brought them, before a task has spelled their labels."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class NewRow(NamedTuple):
    state: str
    label: str
    origin: str
    """Names it in an error."""
    truncated: bool = False


@dataclass(frozen=True)
class Upload:
    rows: list[NewRow]
    report: dict[str, Any] = field(default_factory=dict)
    """What the reply says about how the rows were read."""
