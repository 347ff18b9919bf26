"""Narrows a choice to its likeliest options, and joins an answer about those to the earlier one."""

from pydantic import Field

from bicameral.config.validation import FileSchema
from bicameral.decision.probability import log_smoothed, softmax
from bicameral.decision.types import Distribution


def likeliest(probabilities: Distribution, count: int) -> list[int]:
    """The indices of so many, in their own order. Zero means all."""
    ranked = sorted(range(len(probabilities)), key=lambda index: -probabilities[index])
    return sorted(ranked[: count or None])


class Weights(FileSchema):
    """Of the log-probabilities that a stage's answer is combined from."""

    earlier: float = 1
    own: float = 0
    unfinished: float = 0
    """In place of `own`, for a thought that its budget cut off."""
    bias: list[float] = Field(default=[])
    """For each option, or for none."""

    def combine(
        self, earlier: Distribution, shown: list[int], opinion: Distribution, finished: bool = True
    ) -> Distribution:
        """The options that were `shown` share their earlier probability anew. Others keep it."""
        own, combined = self.own if finished else self.unfinished, list(earlier)
        scores = [
            self.earlier * log_smoothed(earlier[option])
            + own * log_smoothed(probability)
            + (self.bias[option] if self.bias else 0)
            for option, probability in zip(shown, opinion, strict=True)
        ]
        mass = min(1.0, sum(earlier[option] for option in shown))
        for option, share in zip(shown, softmax(scores), strict=True):
            combined[option] = mass * share
        return combined
