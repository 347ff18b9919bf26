"""Where the exports of Label Studio and doccano keep a row's text and label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bicameral.data.rows import Row, fold

_STUDIO_MARKS = {"annotation id", "annotator"}
_STUDIO_OWN = {*_STUDIO_MARKS, "id", "created at", "updated at", "lead time", "agreement"}


def studio_rows(row: Row, columns: Sequence[str]) -> Iterator[Row]:
    """A task in Label Studio's full JSON gains `text` and `label`. Other rows are left alone.

    If more than the text is wanted, each annotation is a row, as in Label Studio's other exports.
    """
    data, annotations = row.cells.get("data"), row.cells.get("annotations")
    if not (isinstance(data, dict) and isinstance(annotations, list)) or all(map(row.has, columns)):
        yield row
        return
    texts = [value for value in data.values() if isinstance(value, str)]
    text = {"text": data.get("text", texts[0])} if texts else {}
    if len(texts) > 1 and "text" not in data:
        text = {}
    made = [one for one in _objects(annotations) if not one.get("was_cancelled")]
    for annotation in (made if len(columns) > 1 else made[:1]) or [{}]:
        yield replace(row, cells=text | _answers(annotation) | row.cells)


def tool_columns(rows: Sequence[Row]) -> tuple[str, str] | None:
    """The columns of the text and the label, if these first rows are a tool's export."""
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    folded = set(map(fold, names))
    if folded >= _STUDIO_MARKS:
        # The project's author names both columns, so the text is known by its length.
        own = [name for name in names if fold(name) not in _STUDIO_OWN]
        if len(own) != 2:
            return None
        label, text = sorted(own, key=lambda name: (fold(name) == "text", _length(rows, name)))
        return text, label
    for text, label in [("data", "label"), ("text", "labels"), ("text", "cats")]:  # doccano's.
        if {"id", text, label} <= folded and isinstance(rows[0].get(text), str):
            return text, label
    return None


def doccano_labels(row: Row, label: Any) -> Any:
    """doccano's CSV joins several labels with #. It is known by its columns."""
    is_doccano = row.has("id") and ("Comments" in row.cells or "data" in row.cells)
    if is_doccano and isinstance(label, str) and all(parts := label.split("#")):
        return parts
    return label


def _answers(annotation: dict[str, Any]) -> dict[str, Any]:
    """All its choices as `label`, and those of each control under the control's name."""
    answers: dict[str, Any] = {}
    labels = []
    for result in _objects(annotation.get("result")):
        value = result.get("value")
        if isinstance(value, dict) and (chosen := value.keys() & {"choices", "rating"}):
            answer = value[min(chosen)]
            answers[str(result.get("from_name", "label"))] = answer
            labels += answer if isinstance(answer, list) else [answer]
    return {"label": labels if annotation else None} | answers


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _length(rows: Sequence[Row], column: str) -> int:
    return sum(len(str(row.get(column) or "")) for row in rows)
