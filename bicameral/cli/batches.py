"""How the commands cut a file's rows into requests to the batch route."""

from dataclasses import dataclass
from typing import Any, Self

_ENCODER_ROWS = 16
"""For each unit of concurrency. An encoder takes milliseconds for a row."""
_MAX_SIZE = 1024


@dataclass(frozen=True)
class Batches:
    size: int
    in_flight: int
    task_version: int | None = None
    """The version that was live at the start, so that a promotion cannot change a run midway."""

    @classmethod
    def plan(cls, concurrency: int, task: dict[str, Any] | None, thinks: bool) -> Self:
        """Two are in flight, so that the server is busy while one is being written out."""
        quick = task is not None and task["features"] == "encoder"
        quick = quick and not (thinks or (task and task.get("stages")))
        rows, in_flight = concurrency * (_ENCODER_ROWS if quick else 1), min(2, concurrency)
        return cls(min(_MAX_SIZE, rows // in_flight), in_flight, task["version"] if task else None)
