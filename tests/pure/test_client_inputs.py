"""What the client makes of dicts, columns and tables."""

from collections import namedtuple

import numpy as np
import pytest

from bicameral.client import Client
from bicameral.client.inputs import batch_items, labelled_rows, one_state
from bicameral.errors import BadRequest

TEXTS, LABELS = ["ab", "cd"], [1, 0]
ROWS = [{"state": "ab", "label": 1}, {"state": "cd", "label": 0}]
Record = namedtuple("Record", "label text")


class Frame:
    """As a DataFrame does, it iterates over its columns' names."""

    def __init__(self, **columns):
        self.columns = {name: np.array(cells) for name, cells in columns.items()}

    def __iter__(self):
        return iter(self.columns)

    def __getitem__(self, name):
        return self.columns[name]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (zip(np.array(TEXTS), np.array(LABELS), strict=True), (None, None)),
        ([{"text": "ab", "label": 1}, {"label": 0, "State": "cd"}], (None, None)),
        (map(Record, LABELS, TEXTS), (None, None)),
        ({"label": LABELS, "text": TEXTS}, (None, None)),
        (Frame(id=[7, 8], label=LABELS, text=TEXTS), (None, None)),
        (Frame(kind=LABELS, message=TEXTS), ("message", "kind")),
    ],
)
def test_rows_of_each_shape_give_their_values(rows, columns):
    found = labelled_rows(rows, *columns)
    assert (found, type(found[0]["label"])) == (ROWS, int)


def test_a_missing_value_is_sent_as_missing_and_not_as_text():
    frame = Frame(a=TEXTS, b=[np.nan] * 2, label=[1.0, np.nan])
    expected = [{"state": "ab", "label": 1.0}, {"state": "cd", "label": None}]
    assert labelled_rows(frame, ["a", "b"], None) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (TEXTS, "must be a pair"),
        ([("a", "b", "c")], "must be a pair"),
        ({"text": "a", "label": "b"}, "not one dict"),
        (Frame(message=TEXTS, label=LABELS), "has 'message', 'label'; give state_column"),
        (Frame(text=TEXTS, label=LABELS, answer=LABELS), "give label_column"),
        ({"text": TEXTS, "label": [1]}, "different lengths"),
    ],
)
def test_other_rows_are_refused(rows, cause):
    with pytest.raises(BadRequest, match=cause):
        labelled_rows(rows, None, None)


@pytest.mark.parametrize(
    "items", [np.array(TEXTS), Frame(id=[1, 2], Text=TEXTS), [{"text": "ab"}, {"state": "cd"}]]
)
def test_a_batch_decides_the_texts(items):
    assert batch_items(items) == [{"state": "ab"}, {"state": "cd"}]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("hello", "not one str"),
        ({"state": "a"}, "not one dict"),
        (Frame(message=TEXTS), "give a column of texts"),
        (["a", np.nan], r"items\[1\]: is a missing value"),
        ([("a", "b")], "must be a text or a dict"),
    ],
)
def test_other_batches_are_refused_before_a_request(items, cause):
    with Client("http://127.0.0.1:1") as client, pytest.raises(BadRequest, match=cause):
        client.decide_batch(items, task="t")


@pytest.mark.parametrize("state", [np.array(TEXTS), Frame(text=TEXTS)])
def test_a_column_is_not_one_state(state):
    with pytest.raises(BadRequest, match="decide_batch"):
        one_state(state, "state")
