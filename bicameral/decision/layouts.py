"""The text that a stock model is shown. A change that alters it needs a new prompt version."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bicameral.config.types import Kind, Layout
from bicameral.decision.labels import LABEL_LINE, indent_lookalikes
from bicameral.decision.prompts import CUE, LabelKind, StockPrompt
from bicameral.decision.types import Question, State, state_size
from bicameral.model.prompt import Image

_OWN_LINE = rf"{LABEL_LINE}|- |Text:|{CUE}"
_NOUL_WORDS = ("No", "Yes")
_MAX_PATTERN_LENGTH = 2500
"""Above this many characters, options are listed and not also shown as solved examples."""
LONG_STATE = 1000
"""A state with more characters goes first, so that questions about it share its cache."""


@dataclass(frozen=True)
class OptionList:
    """The options of one pass. Both maps are keyed by option index, in the order shown."""

    texts: dict[int, str]
    answers: dict[int, str]
    """What the model writes to choose each: its label or its name."""
    kind: LabelKind

    @property
    def lettered(self) -> bool:
        return self.kind == "letter"

    @property
    def listing(self) -> str:
        marks = {i: f"{answer})" if self.lettered else "-" for i, answer in self.answers.items()}
        return "Options:\n" + "".join(f"{marks[i]} {text}\n" for i, text in self.texts.items())


def list_options(
    wording: StockPrompt, question: Question, shown: Sequence[int], labels: Sequence[str] | None
) -> OptionList:
    words = _NOUL_WORDS if question.kind == "noul" else question.options
    own_line = "|".join([_OWN_LINE, *map(re.escape, wording.cues.values())])
    names = {index: indent_lookalikes(words[index], own_line) for index in shown}
    answers = dict(zip(shown, labels, strict=True)) if labels else names
    if question.kind in ("noul", "score"):
        return OptionList(names, answers, question.kind)
    return OptionList(names, answers, "letter" if labels else "name")


def build_prompt(
    wording: StockPrompt, question: Question, listed: OptionList, *, state_first: bool, plain: bool
) -> list[str | Image]:
    """The prompt up to the cue. An example is shown only if its answer is on offer."""
    asked = f"Question: {question.text}\n"
    solved = [
        (example.state, listed.answers[example.answer])
        for example in question.examples
        if example.answer in listed.answers
    ]
    opening = [f"{line}\n\n"] if (line := wording.instructions.get(listed.kind)) else []
    again = asked if state_first or _is_shorter(question, wording.repeat_below) else ""

    def cases(answered: Sequence[tuple[State, str]]) -> list[str | Image]:
        cue = wording.cue(listed.kind)
        each = ((*_case(text), again, f"{cue} {label}\n\n") for text, label in answered)
        return [part for case in each for part in case]

    state = _case(question.state)
    if state_first:
        state = state if state_size(question.state) else []
        return [*opening, *cases(solved), *state, listed.listing, asked]
    own = [((text,), listed.answers[index]) for index, text in listed.texts.items()]
    if plain and listed.kind in ("name", "noul") and len(listed.listing) <= _MAX_PATTERN_LENGTH:
        # With no chat template, models pick the first listed name, so show examples instead.
        return [*opening, asked, "\n", *cases([*own, *solved]), *state, again]
    if listed.lettered and len(listed.listing) < wording.solves_letters_below:
        solved = [*own, *solved]  # A small model mixes letters up until it has seen each one used.
    return [*opening, asked, listed.listing, "\n", *cases(solved), *state, again]


def state_goes_first(
    wording: StockPrompt, question: Question, listed: OptionList, layout: Layout
) -> bool:
    """The part that goes first is the one that later prompts can take from the prefix cache."""
    if layout != "auto":
        return layout == "state_first"
    size = state_size(question.state)
    longer = size > max(len(question.text) + len(listed.listing), LONG_STATE)
    short = _is_shorter(question, wording.state_first_below)
    pictured = any(isinstance(part, Image) for part in question.state)
    # Digits mean nothing without their question, so it stays next to the answer.
    first = longer or short or pictured or size == 0 or question.kind == "score"
    return first and not question.examples


def _is_shorter(question: Question, limits: Mapping[Kind, int]) -> bool:
    """Counts all the options, so that every pass of a strategy gets the same layout."""
    return len(question.text) + sum(map(len, question.options)) < limits.get(question.kind, 0)


def _case(state: State) -> list[str | Image]:
    shown_first = next((part for part in state if part), "")
    return ["" if isinstance(shown_first, Image) else "Text: ", *state, "\n"]
