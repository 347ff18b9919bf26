"""The classifier of embeddings, near-duplicate rows, and writing a task's folder."""

import errno
import json
import os
import threading
from collections import Counter
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from safetensors.torch import save
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from bicameral.data.files import replace_folder
from bicameral.data.labelled_rows import LabelledRow
from bicameral.errors import BadFile
from bicameral.model.identity import revision_of
from bicameral.tasks.classifiers.ngrams import count_ngrams
from bicameral.tasks.fitting.duplicates import near_duplicate_groups
from bicameral.tasks.fitting.embedding_classifier import Labelled, Problem
from bicameral.tasks.fitting.folds import folds
from bicameral.tasks.fitting.links import Sigmoid, Softmax
from bicameral.tasks.fitting.logistic import TextFeatures, fit_logistic
from bicameral.tasks.fitting.metrics import confusions, label_scores, score
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.version import TaskVersion
from tests.support.tasks import MOOD_TASK


def clouds(count, shares, spread, seed):
    draw = np.random.default_rng(seed)
    answers = draw.choice(len(shares), count, p=shares)
    return np.eye(20)[answers] + spread * draw.normal(size=(count, 20)), answers


def dense(vectors):
    return TextFeatures(vectors.astype("f4"), sparse.csr_array((len(vectors), 0), dtype="f4"))


def problem_of(vectors, answers, options, groups=None):
    count = len(answers)
    rows = Labelled(dense(vectors), np.eye(options, dtype="f4")[answers], np.ones(count, "f4"))
    groups = np.arange(count) if groups is None else groups
    return Problem(rows, answers, groups, np.ones(count, bool), Softmax())


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.25] * 4, [0.93, 0.07], [0.5, 0, 0.5]])
def test_it_is_calibrated_on_new_rows(shares):
    problem = problem_of(*clouds(1500, shares, 0.7, 0), len(shares))
    new, answers = clouds(8000, shares, 0.7, 1)
    probabilities = problem.classifier(problem.without_pool()).probabilities(new)
    assert score(probabilities, answers).calibration_error < 0.03
    assert probabilities.mean(0) == pytest.approx(shares, abs=0.03)


def test_copies_of_a_row_do_not_flatter_the_held_out_figures():
    vectors, answers = (np.repeat(one, 4, 0) for one in clouds(30, [0.5, 0.5], 100, 0))

    def accuracy(groups):
        return score(
            problem_of(vectors, answers, 2, groups).without_pool().held_out, answers
        ).accuracy

    assert accuracy(np.arange(120) // 4) < 0.7 < 0.8 < accuracy(np.arange(120))


def test_a_held_out_label_does_not_come_back_through_its_neighbours_in_the_pool():
    draw = np.random.default_rng(0)
    vectors, answers = draw.normal(size=(60, 100)), np.arange(60) % 2
    problem = problem_of(vectors, answers, 2)
    copies = np.repeat(vectors, 10, 0) + 0.01 * draw.normal(size=(600, 100))
    pooled = problem.with_pool(problem.without_pool(), dense(copies))
    assert score(pooled.held_out, answers).accuracy < 0.7


@pytest.mark.parametrize("link", [Softmax(), Sigmoid()])
def test_the_solver_agrees_with_scikit_learn(link):
    vectors, answers = clouds(300, [0.5, 0.3, 0.2], 0.7, 0)
    targets, weights = np.eye(3, dtype="f4")[answers], np.linspace(0.5, 2, 300, dtype="f4")
    features = TextFeatures(
        vectors[:, :2].astype("f4"), sparse.csr_array(vectors[:, 2:], dtype="f4")
    )
    with patch("bicameral.tasks.fitting.logistic._TOLERANCE", 1e-7):
        found = link.probabilities(
            features.scores(fit_logistic(features, targets, weights, link, 0.5))
        )

    def expected(labels):
        return (
            LogisticRegression(C=0.5, tol=1e-8).fit(vectors, labels, weights).predict_proba(vectors)
        )

    each = np.column_stack([expected(column)[:, 1] for column in targets.T])
    assert found == pytest.approx(
        each if isinstance(link, Sigmoid) else expected(answers), abs=0.01
    )


@pytest.mark.parametrize("text", ["refund my refunds now", "今日は雨 👍👍", "sku-4471/b", "a"])
def test_ngrams_are_those_that_scikit_learn_finds(text):
    analyse = CountVectorizer(analyzer="char", ngram_range=(1, 5)).build_analyzer()
    expected = Counter(gram for gram in analyse(f" {text} ") if gram != " ")
    hashes, counts = count_ngrams(text)
    assert sorted(counts) == sorted(expected.values())
    assert count_ngrams(f" {text.upper()}\n".replace(" ", "\u00a0 "))[0].tolist() == hashes.tolist()


def test_the_hashes_of_stored_versions_never_change():
    assert count_ngrams("é")[0].tolist() == [8243668, 88598611, 3909316142, 4227615709]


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
