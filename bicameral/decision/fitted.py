"""System 1 for a fitted task."""

import math
from dataclasses import replace

from bicameral.decision.probability import softmax
from bicameral.decision.prompt import Encoder, Markup, Prompt
from bicameral.decision.reader import Pooling, Read, Tokens
from bicameral.decision.tasks import Corrected
from bicameral.decision.types import Distribution, Example, Question, State

_FLOOR = 1e-30


def head_prompt(encoder: Encoder, question: str, state: State) -> tuple[Tokens, int]:
    """The prompt, and the position from which hidden states are averaged. It lists no options.

    Stored heads depend on this text, so a change of it is a new version of the task format.
    """
    opening: Prompt = [Markup(encoder.text_prefix), f"Question: {question}\nText:"]
    prompt = encoder.encode([*opening, " ", *state, "\nAnswer:"])
    return prompt, min(len(encoder.encode(opening).ids), len(prompt.ids) - 1)


def head_read(encoder: Encoder, question: Question, task: str) -> Read:
    """The worker writes the head's scores over the logits of the first token ids."""
    prompt, start = head_prompt(encoder, question.text, question.state)
    return Read(prompt, list(range(len(question.options))), pooling=Pooling(start, task))


def base_question(question: Question, answerer: Corrected) -> Question:
    """The question as it was put to System 1 when the correction was fitted."""
    return replace(
        question,
        examples=tuple(Example((state,), answer) for state, answer in answerer.examples),
        strategy=answerer.strategy,
        readout=answerer.readout,
        layout=answerer.readout and "question_first",
        task=None,
    )


def log_floored(probability: float) -> float:
    return math.log(max(probability, _FLOOR))


def correct(probabilities: Distribution, answerer: Corrected) -> Distribution:
    pairs = zip(probabilities, answerer.bias, strict=True)
    return softmax([log_floored(p) / answerer.temperature + bias for p, bias in pairs])
