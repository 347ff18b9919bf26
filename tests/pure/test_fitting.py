import json
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from bicameral.api.check_config import checked_config
from bicameral.cli.evaluation.thresholds import Thoughts, recommend
from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.errors import ConfigError
from bicameral.tasks.fitting.calibration import calibrate, fit_correction, fit_temperature
from bicameral.tasks.fitting.folds import folds
from bicameral.tasks.fitting.linear_classifier import _SHRINKAGES, _discriminants, fit_classifier
from bicameral.tasks.fitting.methods import fit_on_model
from bicameral.tasks.fitting.metrics import score
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet
from tests.support.models import SMOLLM
from tests.support.pure import model_config, spec_of
from tests.support.server import bicameral
from tests.support.tasks import MOOD_TASK


def drawn(rows, options, seed=0):
    """Scores, and answers drawn from their softmax, so that the scores are calibrated."""
    random = np.random.default_rng(seed)
    scores = 2 * random.normal(size=(rows, options))
    return scores, (scores + random.gumbel(size=scores.shape)).argmax(1)


def clusters(rows, width, signal, seed):
    centres = signal * np.random.default_rng(0).normal(size=(3, width))
    answers = np.arange(rows) % 3
    return centres[answers] + np.random.default_rng(seed).normal(size=(rows, width)), answers


def test_accuracy_log_loss_and_brier_score_by_hand():
    found = score(np.array([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1]]), np.array([0, 0]))
    expected = 0.5, -np.log(0.5 * 0.1) / 2, (0.375 + 1.46) / 2
    assert (found.accuracy, found.log_loss, found.brier) == pytest.approx(expected)
    assert score(np.array([[0.75, 0.25]]), np.array([0])).brier == 0.125


@pytest.mark.parametrize(("answers", "share"), [([0, 0, 0], 1), ([0, 0, 1], 1 / 3), ([1] * 3, 0)])
def test_rows_of_equal_confidence_are_decidable_together_or_not_at_all(answers, share):
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.6, 0.4]])
    assert score(probabilities, np.array(answers)).decidable == pytest.approx(share)


def test_calibration_error_interval_and_decidable_share_by_hand():
    probabilities = np.array([[0.9, 0.1]] * 20 + [[0.7, 0.3]] * 20)
    found = score(probabilities, np.array([0] * 19 + [1] + [0] * 10 + [1] * 10))
    assert (found.calibration_error, found.decidable) == pytest.approx((0.125, 0.5))
    assert found.accuracy_interval == pytest.approx((0.5717, 0.8389), abs=1e-4)


def test_a_temperature_and_a_bias_are_recovered():
    scores, answers = drawn(5000, 3)
    assert fit_temperature(3 * scores, answers) == pytest.approx(3, rel=0.05)
    bias, temperature = fit_correction(3 * (scores + np.array([1, 0, -1])), answers)
    assert (temperature, *(bias - bias[1])) == pytest.approx((3, -1, 0, 1), abs=0.15)


def test_a_few_rows_that_are_all_right_do_not_make_it_certain():
    scores, answers = np.tile(np.eye(2), (5, 1)), np.tile([0, 1], 5)
    assert softmax(scores / fit_temperature(scores, answers), axis=1).max() < 0.97


@pytest.mark.parametrize("rows", [30, 300])
def test_the_discriminant_is_scikit_learns(rows):
    features, answers = clusters(rows, 60, 0.3, seed=1)
    standard = (features - features.mean(0)) / features.std(0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=_SHRINKAGES[2]).fit(
        standard, answers
    )
    ours = _discriminants(features, answers, 3)[2].probabilities(features)
    assert ours == pytest.approx(theirs.predict_proba(standard), abs=1e-6)


@pytest.mark.parametrize("signal", [0, 0.2])
def test_a_head_is_calibrated_on_new_rows_even_with_nothing_to_learn(signal):
    head = fit_classifier(*clusters(300, 200, signal, seed=1), options=4)
    features, answers = clusters(3000, 200, signal, seed=2)
    probabilities = head.probabilities(features)
    assert score(probabilities, answers).calibration_error < 0.05
    assert probabilities[:, 3].max() < 1e-9
    assert (score(probabilities, answers).accuracy > 0.8) == (signal > 0)


def test_thinking_is_advised_only_where_it_helps():
    scores, answers = drawn(400, 3)
    system1, tokens = softmax(scores, axis=1), np.ones(400)
    threshold, mix = recommend(system1, Thoughts(np.eye(3)[answers], tokens), answers)
    assert (threshold > 0.9, mix) == (True, 0.9)
    assert recommend(system1, Thoughts(np.eye(3)[np.roll(answers, 1)], tokens), answers)[0] == 0


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["a"] * 12, [], "only the label 'a'"),
        (["yes"] * 12, ["--kind", "noul"], "two are needed"),
        (["a"] * 10 + ["b"] * 2, ["--features", "model"], "'b' has 2"),
        (["a", "b"] * 3, ["--features", "model"], "at least 10"),
    ],
)
def test_fit_explains_what_it_cannot_learn_from(tmp_path, labels, options, cause):
    rows = "".join(f"row {i},{label}\n" for i, label in enumerate(labels))
    (tmp_path / "rows.csv").write_text(f"text,label\n{rows}")
    run = bicameral(
        "fit", "rows.csv", "--question", "?", "--out", "t", *options, cwd=tmp_path, status=1
    )
    assert cause in run.stderr


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"version": 5}, "version"),
        ({"version": 2}, "version"),
        ({"answerer": {"method": "forest"}}, "has the method 'forest'"),
        ({"model": "another"}, "was fitted for another"),
        ({"options": ["sad", "happy"]}, "ask the same question"),
        ({"question": "?", "answerer": {"method": "head"}}, "head.safetensors is missing"),
        ({"options": ["a", "b", "c"]}, "do not fit the options"),
        ({"answerer": MOOD_TASK["answerer"] | {"prompt": "chat"}}, "fitted to the chat prompt"),
    ],
)
def test_a_task_that_cannot_be_served_stops_start_up(tmp_path, second, cause):
    for name, task in {"a": MOOD_TASK, "b": MOOD_TASK | second}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "task.json").write_text(json.dumps(task))
    decide = {"tasks": tmp_path, "prompt": "plain"}
    with pytest.raises(ConfigError, match=cause):
        checked_config({"models": [{"source": SMOLLM, "decide": decide}]})


def test_calibrations_held_out_figures_come_from_fits_without_those_rows():
    scores, answers = drawn(40, 3)
    probabilities = softmax(3 * scores, axis=1)
    found, mask = calibrate(probabilities, answers), next(folds(answers))
    temperature = fit_temperature(np.log(probabilities[~mask]), answers[~mask])
    assert found.held_out[mask] == pytest.approx(softmax(3 * scores[mask] / temperature, axis=1))
    assert temperature != pytest.approx(found.factor, rel=1e-3)


async def test_a_fit_reports_held_out_figures_and_drops_repeated_rows():
    """The features are noise, so only a fit that saw the rows could score well on them."""
    draw, options = np.random.default_rng(0), ("a", "b")
    rows = [LabelledRow("", f"{draw.random()}", i % 2) for i in range(60)]
    kept = distinct_rows(rows + rows[:9])
    reader = Mock(features=AsyncMock(side_effect=lambda *_: draw.normal(size=30).tolist()))
    models = Mock(language_model=AsyncMock(return_value=(spec_of(), reader)))
    data = TrainingSet("choice", "Which?", options, kept)
    resources = Resources(None, model_config(), models)
    task = (await fit_on_model(data, resources, every_method=False)).version.task
    assert (task.report["rows"], task.report["held_out"]["accuracy"] < 0.65) == (60, True)
