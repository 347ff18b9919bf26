"""The one label that a value holds, in whichever shape a tool wrote it."""

import ast
import json
import re
from typing import Any

_MISSING = ("NaN", "nan", "#N/A", "<NA>")
_WRITTEN_LIST = re.compile(r"""\[\]|\[['"{].*\]|\{"choices": .*\}""")
_MAX_WRITTEN_LIST = 2000


def one_label(value: Any) -> str:
    """A list of one is that label. Raises ValueError, with the cause, unless there is just one."""
    if isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's.
        value = value["choices"]
    if isinstance(value, list) and len(value) > 1:
        shown = json.dumps(value, ensure_ascii=False)[:100]
        problem = f"it has {len(value)} labels, {shown}, and the task takes one"
        raise ValueError(f"{problem}; keep one, or use the kind multilabel")
    if isinstance(value, list):
        value = value[0] if value else None
    if value is None:
        raise ValueError("it has no label; give it one, or remove the row")
    if isinstance(value, list | dict):
        shown = json.dumps(value, ensure_ascii=False)[:100]
        raise ValueError(f"its label must be text, a number, true or false, and not {shown}")
    return value if isinstance(value, str) else json.dumps(value)


def cell_value(cell: Any) -> Any:
    """A table has no lists and no NaN, so programs write them into its cells as text."""
    if not isinstance(cell, str):
        return cell
    if cell in _MISSING:
        return None
    if len(cell) > _MAX_WRITTEN_LIST or not _WRITTEN_LIST.fullmatch(cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return _python_list(cell)


def _python_list(cell: str) -> Any:
    # NumPy writes no commas, and Python would join its strings into one.
    try:
        return json.loads(json.dumps(ast.literal_eval(cell.replace("' '", "', '"))))
    except (ValueError, TypeError, SyntaxError):
        return cell
