"""Fits temperatures and biases to known answers."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from bicameral.decision.probability import log_floored
from bicameral.tasks.fitting.folds import Mask, held_out
from bicameral.tasks.fitting.metrics import Floats, Ints

ABSENT_SCORE = -30.0
"""The score of an option that no row has."""
_LOG_RANGE = (-4.0, 14.0)


def mean_loss(scores: Floats, answers: Ints) -> float:
    return float(-log_softmax(scores, axis=1)[np.arange(len(answers)), answers].mean())


def fit_temperature(scores: Floats, answers: Ints, offset: Floats | float = 0.0) -> float:
    """For softmax(scores / T + offset).

    The target gives 1 / (rows + 2) to the other options, as Platt's does, so that a few rows which
    are all right cannot drive T to zero.
    """
    possible = np.broadcast_to(np.asarray(offset) > ABSENT_SCORE, scores.shape[1:])
    smoothing = 1 / (len(answers) + 2)
    target = (1 - smoothing) * np.eye(scores.shape[1])[
        answers
    ] + smoothing * possible / possible.sum()

    def loss(log_temperature: float) -> float:
        logprobs = log_softmax(scores / np.exp(log_temperature) + offset, axis=1)
        return float(-(target * logprobs).sum())

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_RANGE, method="bounded").x))


def fit_correction(logprobs: Floats, answers: Ints) -> tuple[Floats, float]:
    """A bias and a T for softmax(logprobs / T + bias), under weak priors that keep them finite."""
    truth = np.eye(logprobs.shape[1])[answers]

    def loss_and_slope(parameters: Floats) -> tuple[float, Floats]:
        sharpness, bias = np.exp(parameters[0]), parameters[1:]
        # The bias is kept near minus the mean log-probability, which divides out the model's prior.
        scores = sharpness * centred + bias
        miss = softmax(scores, axis=1) - truth
        loss = len(answers) * mean_loss(scores, answers) + (parameters**2).sum() / 2
        return loss, np.append(sharpness * (miss * centred).sum(), miss.sum(0)) + parameters

    centred = logprobs - logprobs.mean(0)
    found = minimize(loss_and_slope, np.zeros(1 + logprobs.shape[1]), jac=True, method="L-BFGS-B").x
    temperature = float(np.exp(-found[0]))
    return found[1:] - logprobs.mean(0) / temperature, temperature


@dataclass(frozen=True)
class Calibrated:
    factor: float
    """The new temperature, divided by the one that the probabilities were served with."""
    held_out: Floats


def calibrate(probabilities: Floats, answers: Ints) -> Calibrated:
    logprobs = np.vectorize(log_floored)(probabilities)

    def predict(mask: Mask) -> Floats:
        temperature = fit_temperature(logprobs[~mask], answers[~mask])
        return np.asarray(softmax(logprobs[mask] / temperature, axis=1))

    factor = fit_temperature(logprobs, answers)
    return Calibrated(factor, held_out(answers, logprobs.shape[1], predict))
