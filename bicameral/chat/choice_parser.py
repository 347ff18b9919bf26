"""The state machine of one choice: tokens in, thought and answer out. It does no I/O."""

from collections import deque
from dataclasses import dataclass

from bicameral.chat.scanners import MarkerScanner, SequenceScanner, Span, StopScanner
from bicameral.model.family import Markers


@dataclass(frozen=True)
class ParserRules:
    markers: Markers | None = None
    inside: bool = False
    """Whether the reply starts inside a thought."""
    stops: tuple[str, ...] = ()
    stop_sequences: tuple[tuple[int, ...], ...] = ()
    keep_stop: bool = False
    min_tokens: int = 0


@dataclass
class Delta:
    text: str = ""
    """What the model wrote, markers and all."""
    reasoning: str = ""
    content: str = ""

    def __iadd__(self, other: "Delta") -> "Delta":
        self.text += other.text
        self.reasoning += other.reasoning
        self.content += other.content
        return self


class ChoiceParser:
    def __init__(self, rules: ParserRules) -> None:
        self.thought_tokens = 0
        """How many tokens added text to the thought. Marker tokens do not count."""
        self._rules = rules
        self._sequences = SequenceScanner(rules.stop_sequences, rules.keep_stop)
        self._markers = MarkerScanner(rules.markers, rules.inside)
        self._stops = StopScanner(rules.stops, rules.keep_stop)
        self._tokens = 0
        self._unplaced: deque[tuple[int, int]] = deque()
        """The character ranges of tokens whose text is still held."""
        self._written = self._placed = 0
        self._held_newlines = 0

    @property
    def thinking(self) -> bool:
        return self._markers.thinking

    @property
    def stopped_by(self) -> str | None:
        return self._sequences.found if self._stops.found is None else self._stops.found

    def push(self, token: int, text: str) -> Delta:
        """`text` is what the token completes: empty for the first half of a character."""
        self._tokens += 1
        self._unplaced.append((self._written, self._written + max(len(text), 1)))
        self._written += len(text)
        if not self.thinking:
            text = self._sequences.feed(token, text, self._tokens > self._rules.min_tokens)
        elif held := self._sequences.flush():
            text = held + text
        return self.feed(text)

    def feed(self, text: str, final: bool = False) -> Delta:
        """Takes text that belongs to no token. `final` gives up all that is held."""
        delta = Delta()
        if final:
            text = self._sequences.flush() + text
        for span in self._markers.feed(text, final) if self._stops.found is None else ():
            self._count(span)
            self._take(span, delta)
            if self._stops.found is not None:
                break
        if final:
            self._answer(self._stops.flush(), delta)
            delta.content += "\n" * self._held_newlines
            self._held_newlines = 0
        return delta

    def _take(self, span: Span, delta: Delta) -> None:
        if span.kind == "answer":
            self._answer(self._stops.feed(span.text, self._tokens > self._rules.min_tokens), delta)
        elif span.kind == "thought":
            delta += Delta(span.text, reasoning=span.text)
        else:
            self._answer(self._stops.flush(), delta)
            self._held_newlines = 0
            # The closing marker as a stop is the usual way to ask for the thought alone.
            if self._rules.markers and span.text == self._rules.markers.end in self._rules.stops:
                self._stops.found = span.text
            if self._stops.found is None or self._rules.keep_stop:
                delta.text += span.text

    def _answer(self, text: str, delta: Delta) -> None:
        """Newlines wait until it is known that no marker follows them."""
        delta.text += text
        kept = text.rstrip("\n") if self._rules.markers else text
        if kept:
            delta.content += "\n" * self._held_newlines + kept
            self._held_newlines = 0
        self._held_newlines += len(text) - len(kept)

    def _count(self, span: Span) -> None:
        self._placed += len(span.text)
        while self._unplaced:
            start, end = self._unplaced[0]
            in_thought = span.kind == "thought" and start < self._placed
            if not in_thought and end > self._placed:
                return
            self._unplaced.popleft()
            self.thought_tokens += in_thought
