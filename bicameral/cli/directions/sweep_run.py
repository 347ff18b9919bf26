"""Measures a running server's replies over steering strengths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from bicameral.client import AsyncClient
from bicameral.decision.fan_out import fan_out
from bicameral.steering.grading import is_correct


@dataclass(frozen=True)
class Case:
    question: str
    answer: str | None


@dataclass(frozen=True)
class Point:
    """Means over the questions, at one strength."""

    strength: float
    thinking_tokens: float
    total_tokens: float
    accuracy: float | None
    keyword_share: float
    """The share of replies that have a keyword, in the thought or the answer."""
    cut_share: float


async def measure(
    client: AsyncClient,
    cases: Sequence[Case],
    request: dict[str, Any],
    keywords: Sequence[str],
    advance: Callable[[], None],
) -> Point:
    """`request` has the fields that all questions share. Question i always gets seed i."""

    async def ask(seed: int, case: Case) -> dict[str, Any]:
        body = {**request, "messages": [{"role": "user", "content": case.question}], "seed": seed}
        reply = await client.post("/v1/chat/completions", body)
        advance()
        return reply

    replies = await fan_out(ask(seed, case) for seed, case in enumerate(cases))
    choices = [reply["choices"][0] for reply in replies]
    contents = [choice["message"]["content"] or "" for choice in choices]
    thoughts = [choice["message"]["reasoning"] or "" for choice in choices]
    texts = ["\n".join(pair).casefold() for pair in zip(thoughts, contents, strict=True)]
    answered = zip(contents, cases, strict=True)
    graded = [is_correct(text, case.answer) for text, case in answered if case.answer]
    return Point(
        strength=request["steering"]["strength"],
        thinking_tokens=fmean(choice["message"]["thinking_length"] for choice in choices),
        total_tokens=fmean(reply["usage"]["completion_tokens"] for reply in replies),
        accuracy=fmean(graded) if graded else None,
        keyword_share=fmean(any(word.casefold() in text for word in keywords) for text in texts),
        cut_share=fmean(choice["finish_reason"] == "length" for choice in choices),
    )


def plot(points: Sequence[Point], path: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    tokens, shares = figure.subplots(1, 2)
    strengths = [point.strength for point in points]
    tokens.plot(strengths, [point.thinking_tokens for point in points], "o-", label="thinking")
    tokens.plot(strengths, [point.total_tokens for point in points], "s--", label="whole reply")
    tokens.set(xlabel="strength", ylabel="mean tokens", ylim=(0, None))
    if points[0].accuracy is not None:
        shares.plot(strengths, [point.accuracy for point in points], "o-", label="accuracy")
    shares.plot(strengths, [point.keyword_share for point in points], "s--", label="has a keyword")
    shares.set(xlabel="strength", ylabel="share of replies", ylim=(-0.03, 1.03))
    tokens.legend()
    shares.legend()
    figure.savefig(path, dpi=120)
