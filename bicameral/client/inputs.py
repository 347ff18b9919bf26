"""Turns a caller's lists, dicts, Series and DataFrames into a request's JSON, or refuses them.

Neither pandas nor NumPy is imported: their values are known by what they offer.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bicameral.data.several_labels import marked_set
from bicameral.errors import BadRequest
from bicameral.schemas.label_sets import split_labels

Names = str | Sequence[str] | None

_STATE_COLUMNS = ("text", "state")
_LABEL_COLUMNS = ("label", "answer", "category")
_MISSING_TYPES = ("NAType", "NaTType")


def plain(value: Any, field: str) -> Any:
    """As JSON can hold it. A missing value, such as NaN, becomes None."""
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, Mapping):
        return {plain(key, field): plain(inner, field) for key, inner in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [plain(inner, field) for inner in value]
    if isinstance(value, float) and math.isinf(value):
        raise BadRequest("cannot be infinite", field)
    if not isinstance(value, str | int | float | None):
        raise BadRequest(f"cannot be a {type(value).__name__}", field)
    return value


def one_state(state: Any, field: str) -> Any:
    """Refuses a column of states, and a missing value other than None."""
    if hasattr(state, "columns") or getattr(state, "ndim", 0) > 0:
        problem = f"is one state, and cannot be a {type(state).__name__}"
        raise BadRequest(f"{problem}; give a column of texts to decide_batch", field)
    value = plain(state, field)
    if value is None and state is not None:
        raise BadRequest("is a missing value; drop it or fill it", field)
    return value


def batch_items(items: Any) -> list[dict[str, Any]]:
    """The fields of each item. Of a table, only the column of texts is used."""
    if _is_table(items):
        items = items[_column(_names(items), None, _STATE_COLUMNS, "items")]
    return [_item(one, f"items[{index}]") for index, one in enumerate(_several(items, "items"))]


def labelled_rows(
    rows: Any, state_column: Names, label_column: Names, subject_column: str | None = None
) -> list[dict[str, Any]]:
    """The `state` and `label` of each pair, of each dict, or of each row of a table."""
    if _is_table(rows):
        rows = _records(rows)
    states, labels = _listed(state_column), _listed(label_column)
    listed = []
    for index, row in enumerate(_several(rows, "rows")):
        field = f"rows[{index}]"
        state, label = _state_and_label(row, states, labels, field)
        listed.append({"state": plain(state, field), "label": plain(label, field)})
        listed[-1] |= _subject(row, subject_column, states, field)
    return listed


def unlabelled_texts(
    texts: Any, state_column: Names, subject_column: str | None = None
) -> list[Any]:
    """Each text, or that of each dict or of each row of a table."""
    states, found = _listed(state_column), []
    for index, one in enumerate(_several(_records(texts) if _is_table(texts) else texts, "texts")):
        field = f"texts[{index}]"
        if states and not hasattr(one, "keys"):
            raise BadRequest("has no columns, so state_column does not apply", field)
        state = plain(_state(one, states, field) if hasattr(one, "keys") else one, field)
        subject = _subject(one, subject_column, states, field)
        found.append({"state": state, **subject} if subject else state)
    return found


def _subject(row: Any, column: str | None, states: Sequence[str], field: str) -> dict[str, Any]:
    """Unless named, it counts only beside `state`. Beside `text` it may be that of an email."""
    names = list(row.keys()) if hasattr(row, "keys") else []
    if column is None and (states or not {"state", "subject"} <= set(names)):
        return {}
    value = plain(row[_column(names, column, ("subject",), field)], field)
    return {} if value in (None, "") else {"subject": value}


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _state(row: Any, states: Sequence[str], field: str) -> Any:
    names = list(row.keys())
    texts = [plain(row[_column(names, name, _STATE_COLUMNS, field)], field) for name in states]
    if len(texts) > 1:
        return "\n\n".join(str(text).strip() for text in texts if text not in (None, ""))
    return texts[0] if texts else row[_column(names, None, _STATE_COLUMNS, field)]


def _label(row: Any, labels: Sequence[str], field: str) -> Any:
    """Several columns are each a label's marks, as in a file."""
    wanted: Sequence[str | None] = labels or [None]
    columns = [_column(list(row.keys()), name, _LABEL_COLUMNS, field) for name in wanted]
    if len(columns) == 1:
        return row[columns[0]]
    try:
        return list(split_labels(marked_set({str(c): plain(row[c], field) for c in columns})))
    except ValueError as error:
        raise BadRequest(str(error), field) from None


def _item(item: Any, field: str) -> dict[str, Any]:
    if isinstance(item, Mapping):
        fields = dict(item)
        if "state" not in fields and "text" in fields:
            fields["state"] = fields.pop("text")
        if "state" in fields:
            fields["state"] = one_state(fields["state"], field)
        return dict(plain(fields, field))
    if item is None or isinstance(item, list | tuple):
        raise BadRequest(f"must be a text or a dict of fields, not {item!r:.100}", field)
    return {"state": one_state(item, field)}


def _state_and_label(
    row: Any, states: Sequence[str], labels: Sequence[str], field: str
) -> tuple[Any, Any]:
    if set(getattr(row, "_fields", ())) & {*_STATE_COLUMNS, *states}:
        row = row._asdict()
    if hasattr(row, "keys"):  # A dict, or a DataFrame's row.
        return _state(row, states, field), _label(row, labels, field)
    if states or labels:
        raise BadRequest("has no columns, so state_column and label_column do not apply", field)
    pair = row.tolist() if hasattr(row, "tolist") else row
    if not isinstance(pair, list | tuple) or len(pair) != 2 or hasattr(pair[1], "keys"):
        problem = f"must be a pair of a text and its label, or a dict, not {row!r:.100}"
        raise BadRequest(f"{problem}; for two columns, give zip(texts, labels)", field)
    return pair[0], pair[1]


def _column(names: Sequence[Any], given: str | None, usual: Sequence[str], field: str) -> Any:
    wanted = usual if given is None else [str(given).casefold()]
    found = [name for name in names if str(name).strip().casefold() in wanted]
    if len(found) == 1:
        return found[0]
    remedy = "state_column" if usual == _STATE_COLUMNS else f"{usual[0]}_column"
    if field == "items":
        remedy = "a column of texts, such as frame['message']"
    listed = ", ".join(f"{name!r:.60}" for name in names[:30])
    problem = f"needs exactly one column {' or '.join(wanted)}, and has {listed}"
    raise BadRequest(f"{problem}; give {remedy}", field)


def _is_table(value: Any) -> bool:
    """A DataFrame, or a dict with a list for each column."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_column, value.values()))
    return hasattr(value, "columns")


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def _names(table: Any) -> list[Any]:
    return list(table if isinstance(table, Mapping) else table.columns)


def _records(table: Any) -> list[dict[Any, Any]]:
    names = _names(table)
    if len(set(map(str, names))) < len(names):
        raise BadRequest("has two columns of one name", "rows")
    columns = [list(table[name]) for name in names]
    if len(set(map(len, columns))) > 1:
        raise BadRequest("has columns of different lengths", "rows")
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _several(values: Any, field: str) -> Iterable[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        problem = f"must be a list, a Series or a DataFrame, not one {type(values).__name__}"
        raise BadRequest(f"{problem}; put it in a list", field)
    return values
