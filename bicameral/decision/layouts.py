"""The text that a stock model is shown. Tasks of method `prior` or `examples` depend on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bicameral.config.types import Layout
from bicameral.decision.labels import LABEL_LINE, indent_lookalikes
from bicameral.decision.types import Question, State, state_size
from bicameral.model.prompt import Image

CUE = "Answer:"
_OWN_LINE = rf"{LABEL_LINE}|- |Text:|{CUE}"
_NOUL_WORDS = ("No", "Yes")
_MAX_PATTERN_LENGTH = 2500
"""Above this many characters, options are listed and not also shown as solved examples."""
_LONG_STATE = 1000
"""A state with more characters goes first, so that questions about it share its cache."""


@dataclass(frozen=True)
class OptionList:
    """The options of one pass. Both maps are keyed by option index, in the order shown."""

    texts: dict[int, str]
    answers: dict[int, str]
    """What the model writes to choose each: its label or its name."""
    lettered: bool

    @property
    def listing(self) -> str:
        marks = {i: f"{answer})" if self.lettered else "-" for i, answer in self.answers.items()}
        return "Options:\n" + "".join(f"{marks[i]} {text}\n" for i, text in self.texts.items())


def list_options(
    question: Question, shown: Sequence[int], labels: Sequence[str] | None
) -> OptionList:
    words = _NOUL_WORDS if question.kind == "noul" else question.options
    names = {index: indent_lookalikes(words[index], _OWN_LINE) for index in shown}
    answers = dict(zip(shown, labels, strict=True)) if labels else names
    return OptionList(names, answers, lettered=bool(labels))


def build_prompt(
    question: Question, listed: OptionList, *, state_first: bool, plain: bool
) -> list[str | Image]:
    """The prompt up to the cue. An example is shown only if its answer is on offer."""
    asked = f"Question: {question.text}\n"
    solved = [
        (example.state, listed.answers[example.answer])
        for example in question.examples
        if example.answer in listed.answers
    ]
    if state_first:
        state = _case(question.state) if state_size(question.state) else []
        return [*_solved_cases(solved, asked), *state, listed.listing, asked]
    named = not listed.lettered and question.kind != "score"
    if plain and named and len(listed.listing) <= _MAX_PATTERN_LENGTH:
        # With no chat template, models pick the first listed name, so show examples instead.
        own = [((text,), listed.answers[index]) for index, text in listed.texts.items()]
        return [asked, "\n", *_solved_cases([*own, *solved]), *_case(question.state)]
    return [asked, listed.listing, "\n", *_solved_cases(solved), *_case(question.state)]


def state_goes_first(question: Question, listed: OptionList, layout: Layout) -> bool:
    """The part that goes first is the one that later prompts can take from the prefix cache."""
    if layout != "auto":
        return layout == "state_first"
    size = state_size(question.state)
    longer = size > max(len(question.text) + len(listed.listing), _LONG_STATE)
    pictured = any(isinstance(part, Image) for part in question.state)
    # Digits mean nothing without their question, so it stays next to the answer.
    first = longer or pictured or size == 0 or question.kind == "score"
    return first and not question.examples


def _case(state: State) -> list[str | Image]:
    shown_first = next((part for part in state if part), "")
    return ["" if isinstance(shown_first, Image) else "Text: ", *state, "\n"]


def _solved_cases(solved: list[tuple[State, str]], asked: str = "") -> list[str | Image]:
    cases = ((*_case(state), asked, f"{CUE} {answer}\n\n") for state, answer in solved)
    return [part for case in cases for part in case]
