"""Lists the rows that cannot be used: in an error, or in a reply that says what was skipped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_IN_REPLY = 1000
_MAX_IN_MESSAGE = 20


class Fault(NamedTuple):
    number: int
    """The row's place in its file or list."""
    origin: str
    """Names the row: `row 3`, or `rows[2]`."""
    cause: str


def refusal(faults: Sequence[Fault], skip_option: str | None) -> str:
    """A line for each of the first bad rows, then their count and the way to skip them."""
    lines = [f"{one.origin}: {one.cause}" for one in sorted(faults)[:_MAX_IN_MESSAGE]]
    count = "1 row is bad" if len(faults) == 1 else f"{len(faults)} rows are bad"
    if len(faults) > len(lines):
        count += f", and these are the first {len(lines)}"
    if skip_option:
        count += f". To leave bad rows out, add {skip_option}"
    return ".\n".join([*lines, count])


def skipped_report(faults: Sequence[Fault]) -> dict[str, Any]:
    listed = [{"row": one.origin, "reason": one.cause} for one in sorted(faults)[:MAX_IN_REPLY]]
    return {"bad_rows": len(faults), "skipped_rows": listed}
