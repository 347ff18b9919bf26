"""The classifier of embeddings, near-duplicate rows, and writing a task's folder."""

import errno
import json
import os
import threading
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from safetensors.torch import save

from bicameral.data.files import replace_folder
from bicameral.data.labelled_rows import LabelledRow
from bicameral.errors import BadFile
from bicameral.model.identity import revision_of
from bicameral.tasks.fitting.duplicates import near_duplicate_groups
from bicameral.tasks.fitting.embedding_classifier import Labelled, fit_embeddings
from bicameral.tasks.fitting.folds import folds
from bicameral.tasks.fitting.metrics import confusions, label_scores, score
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.version import TaskVersion
from tests.support.tasks import MOOD_TASK

NO_NAMES = Labelled(np.zeros((0, 20)), np.zeros(0, int))


def clouds(count, shares, spread, seed):
    draw = np.random.default_rng(seed)
    answers = draw.choice(len(shares), count, p=shares)
    return Labelled(np.eye(20)[answers] + spread * draw.normal(size=(count, 20)), answers)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.25] * 4, [0.93, 0.07], [0.5, 0, 0.5]])
def test_it_is_calibrated_on_new_rows(shares):
    rows, new = clouds(1500, shares, 0.7, 0), clouds(8000, shares, 0.7, 1)
    fitted = fit_embeddings(rows, NO_NAMES, np.arange(1500), len(shares))
    probabilities = fitted.classifier.probabilities(new.features)
    assert score(probabilities, new.answers).calibration_error < 0.03
    assert probabilities.mean(0) == pytest.approx(shares, abs=0.03)


def test_copies_of_a_row_do_not_flatter_the_held_out_figures():
    noise = clouds(30, [0.5, 0.5], 100, 0)
    rows = Labelled(np.repeat(noise.features, 4, 0), np.repeat(noise.answers, 4))

    def accuracy(groups):
        return score(fit_embeddings(rows, NO_NAMES, groups, 2).held_out, rows.answers).accuracy

    assert accuracy(np.arange(120) // 4) < 0.7 < 0.8 < accuracy(np.arange(120))


def test_near_duplicates_share_a_group_and_a_fold():
    texts = [
        "I still have not received the new card that I ordered last week",
        "Why was I charged twice?",
        "i still have NOT received the new card that I ordered last week!!",
        "I still have not received the new card that I ordered last month",
        "My new card has not come",
        "Why was I charged twice",
        "注文した新しいカードがまだ届いていないのですが確認できますか",
        "注文した新しいカードがまだ届いていないのですが確認できますかね",
        "🙂",
        "🙁",
    ]
    answers = np.array([0, 0, 0, 0, 0, 1, 0, 0, 1, 1])
    groups = near_duplicate_groups(texts, answers)
    assert groups.tolist() == [0, 1, 0, 0, 4, 5, 6, 6, 8, 9]
    masks = np.array(list(folds(answers, 5, groups)))
    assert (masks.sum(0) == 1).all()
    assert (masks == masks[:, groups]).all()


def test_rows_that_are_all_alike_are_not_called_calibrated():
    text = "Dear team, this is the weekly report from the northern warehouse, number {}"
    rows = [LabelledRow("", text.format(i), i % 2) for i in range(20)]
    data = TrainingSet("choice", "Which?", ("a", "b"), rows)
    assert (data.shortfall, data.can_calibrate) == (None, False)


def test_each_labels_figures_by_hand():
    answers, chosen = np.array([0, 0, 0, 1, 1]), np.array([0, 1, 1, 1, 0])
    found = [list(one.values()) for one in label_scores(chosen, answers, "abc")]
    assert found == [["a", 3, 1 / 2, 1 / 3], ["b", 2, 1 / 3, 1 / 2], ["c", 0, None, None]]
    assert confusions(chosen, answers, "abc")[0] == {"label": "a", "choice": "b", "rows": 2}


def test_a_head_in_any_float_type_opens():
    for dtype in (torch.bfloat16, torch.float16, torch.float64):
        file = save({"weight": torch.tensor([[1.5], [-2]], dtype=dtype), "bias": torch.zeros(2)})
        version = TaskVersion(json.dumps(MOOD_TASK | {"answerer": {"method": "head"}}), file)
        version.check()
        assert version.tensors["weight"].tolist() == [[1.5], [-2]]


def test_a_folders_revision_follows_its_weights_and_nothing_else(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(bytes(1 << 18))
    first = revision_of(str(tmp_path), None)
    (tmp_path / "README.md").write_text("notes")
    assert revision_of(str(tmp_path), None) == first
    (tmp_path / "model.safetensors").write_bytes(bytes(1 << 17) + b"\1" * (1 << 17))
    assert revision_of(str(tmp_path), None) != first


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_folder_is_never_absent_while_it_is_replaced(tmp_path):
    replace_folder(folder := tmp_path / "task", {"a": b"0", "old": b"0"})
    writer = threading.Thread(
        target=lambda: [replace_folder(folder, {"a": b"1"}) for _ in range(50)]
    )
    writer.start()
    seen = set()
    while writer.is_alive():
        seen.add(folder.is_dir())
    assert (seen, contents(folder), list(tmp_path.iterdir())) == ({True}, {"a": b"1"}, [folder])


def test_a_write_that_fails_leaves_the_old_folder_whole(tmp_path):
    replace_folder(folder := tmp_path / "task", {"a": b"0", "b": b"0"})
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with patch("os.fsync", side_effect=[None, full]), pytest.raises(BadFile, match="No space"):
        replace_folder(folder, {"a": b"1", "b": b"1"})
    assert (contents(folder), list(tmp_path.iterdir())) == ({"a": b"0", "b": b"0"}, [folder])


def test_a_file_system_that_cannot_exchange_folders_still_gets_the_new_one(tmp_path):
    replace_folder(folder := tmp_path / "task", {"a": b"0"})
    library = Mock(**{"return_value.renameat2.return_value": -1})
    with patch.multiple("ctypes", CDLL=library, get_errno=lambda: errno.EINVAL):
        replace_folder(folder, {"b": b"1"})
    assert (contents(folder), list(tmp_path.iterdir())) == ({"b": b"1"}, [folder])
