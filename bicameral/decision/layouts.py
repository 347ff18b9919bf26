"""The text that a stock model is shown. Tasks of method `prior` or `examples` depend on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bicameral.config import Layout
from bicameral.decision.prompt import LABEL_LINE, indent_lookalikes
from bicameral.decision.types import Image, Question, State, state_size

CUE = "Answer:"
_OWN_LINE = rf"{LABEL_LINE}|- |Text:|{CUE}"
_NOUL_WORDS = ("No", "Yes")
_LONGEST_PATTERN = 2500
"""Characters of options past which spelling each twice would crowd out the state."""
_LONG_STATE = 1000
"""Characters from which a state is worth sharing between questions."""


@dataclass(frozen=True)
class Offer:
    """The options of one pass. Both maps are keyed by option index, in the order shown."""

    texts: dict[int, str]
    answers: dict[int, str]
    """What the model writes to choose each: its label or its name."""
    lettered: bool

    @property
    def listing(self) -> str:
        marks = {i: f"{answer})" if self.lettered else "-" for i, answer in self.answers.items()}
        return "Options:\n" + "".join(f"{marks[i]} {text}\n" for i, text in self.texts.items())


def make_offer(question: Question, shown: Sequence[int], labels: Sequence[str] | None) -> Offer:
    words = _NOUL_WORDS if question.kind == "noul" else question.options
    names = {index: indent_lookalikes(words[index], _OWN_LINE) for index in shown}
    answers = dict(zip(shown, labels, strict=True)) if labels else names
    return Offer(names, answers, lettered=bool(labels))


def lay_out(
    question: Question, offer: Offer, *, state_first: bool, plain: bool
) -> list[str | Image]:
    """The prompt up to the cue. An example is shown only if its answer is on offer."""
    asked = f"Question: {question.text}\n"
    solved = [
        (example.state, offer.answers[example.answer])
        for example in question.examples
        if example.answer in offer.answers
    ]
    if state_first:
        state = _case(question.state) if state_size(question.state) else []
        return [*_solved_cases(solved, asked), *state, offer.listing, asked]
    named = not offer.lettered and question.kind != "score"
    if plain and named and len(offer.listing) <= _LONGEST_PATTERN:
        # Without a template a model follows a pattern, and from a list would pick the first name.
        own: list[tuple[State, str]] = [((offer.texts[i],), offer.answers[i]) for i in offer.texts]
        return [asked, "\n", *_solved_cases(own + solved), *_case(question.state)]
    return [asked, offer.listing, "\n", *_solved_cases(solved), *_case(question.state)]


def state_goes_first(question: Question, offer: Offer, layout: Layout) -> bool:
    """Mostly, whether the state and not the question is the part to keep in the prefix cache."""
    if layout != "auto":
        return layout == "state_first"
    size = state_size(question.state)
    longer = size > max(len(question.text) + len(offer.listing), _LONG_STATE)
    pictured = any(isinstance(part, Image) for part in question.state)
    # Digits mean nothing without their question, so it stays next to the answer.
    first = longer or pictured or size == 0 or question.kind == "score"
    return first and not question.examples


def _case(state: State) -> list[str | Image]:
    shown_first = next((part for part in state if part), "")
    return ["" if isinstance(shown_first, Image) else "Text: ", *state, "\n"]


def _solved_cases(solved: list[tuple[State, str]], asked: str = "") -> list[str | Image]:
    return [
        part for state, answer in solved for part in (*_case(state), asked, f"{CUE} {answer}\n\n")
    ]
