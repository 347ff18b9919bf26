"""Replays recorded answers to show what each thinking threshold would cost and gain."""

from dataclasses import dataclass

import numpy as np

from bicameral.tasks.fitting.metrics import Floats, Ints, losses, score

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)


@dataclass(frozen=True)
class Thoughts:
    system2: Floats
    tokens: Floats

    def mixed(self, system1: Floats, threshold: float, mix: float) -> Floats:
        """What the server would have answered with `thinking: auto`."""
        thinks = system1.max(1, keepdims=True) < threshold
        return np.where(thinks, (1 - mix) * system1 + mix * self.system2, system1)


@dataclass(frozen=True)
class ThresholdPoint:
    threshold: float
    thinking_share: float
    mean_tokens: float
    accuracy: float
    log_loss: float


def threshold_curve(
    system1: Floats, thoughts: Thoughts, answers: Ints, mix: float
) -> list[ThresholdPoint]:
    points = []
    for threshold in THRESHOLDS:
        thinks, mixed = system1.max(1) < threshold, thoughts.mixed(system1, threshold, mix)
        share, spent = float(thinks.mean()), float((thoughts.tokens * thinks).mean())
        scores = score(mixed, answers)
        points.append(ThresholdPoint(threshold, share, spent, scores.accuracy, scores.log_loss))
    return points


def recommend(system1: Floats, thoughts: Thoughts, answers: Ints) -> tuple[float, float]:
    """The lowest threshold whose loss is within two standard errors of the best, and its mix."""
    grid = {
        (threshold, mix): losses(thoughts.mixed(system1, threshold, mix), answers)
        for threshold in THRESHOLDS
        for mix in np.linspace(0.1, 0.9, 9).round(1).tolist()
    }
    best = min(grid.values(), key=lambda loss: loss.mean())
    gaps = {key: loss - best for key, loss in grid.items()}
    close = [key for key, gap in gaps.items() if gap.mean() <= 2 * gap.std() / np.sqrt(len(gap))]
    return min(close, key=lambda key: (key[0], grid[key].mean()))
