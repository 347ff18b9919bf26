"""Finds markers and stops in streamed text, with the same result however it is chunked."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from bicameral.model.family import Markers


class Span(NamedTuple):
    kind: Literal["thought", "answer", "marker"]
    text: str


def _undecided_from(text: str, needles: Sequence[str]) -> int:
    """The index from which the end of `text` could still be the start of a needle."""
    longest = max(map(len, needles), default=0)
    for start in range(max(0, len(text) - longest + 1), len(text)):
        tail = text[start:]
        if any(len(needle) > len(tail) and needle.startswith(tail) for needle in needles):
            return start
    return len(text)


def _search(texts: Sequence[str | None]) -> tuple[list[str], re.Pattern[str]]:
    """The needles, longest first, and a pattern that finds any of them."""
    needles = sorted({text for text in texts if text}, key=len, reverse=True)
    return needles, re.compile("|".join(map(re.escape, needles)) or "(?!)")


class MarkerScanner:
    """Cuts a reply into thought, answer and markers. There is one thought, ahead of the answer."""

    def __init__(self, markers: Markers | None, inside: bool) -> None:
        self.thinking = inside
        self._may_open = not inside
        self._markers = markers
        hidden = (markers.start, markers.end, *markers.fragments) if markers else ()
        self._call = markers.tool_call if markers else None
        self._outside, self._inside = _search(hidden), _search((*hidden, self._call))
        self._held = ""
        self._after_marker = False

    def feed(self, text: str, final: bool = False) -> Iterator[Span]:
        self._held += text
        while self._held:
            needles, pattern = self._inside if self.thinking else self._outside
            undecided = len(self._held) if final else _undecided_from(self._held, needles)
            found = pattern.search(self._held)
            marker = found if found and found.start() < undecided else None
            end = marker.start() if marker else undecided
            ahead, self._held = self._held[:end], self._held[marker.end() if marker else end :]
            yield from self._plain(ahead)
            if marker is None:
                return
            if marker[0] == self._call:
                # It ends the thought, and is the answer's first text.
                self.thinking = self._may_open = False
                yield from self._plain(marker[0])
                continue
            self._cross(marker[0])
            yield Span("marker", marker[0])

    def _plain(self, text: str) -> Iterator[Span]:
        if self._after_marker and not self.thinking:
            rest = text.lstrip("\n")
            if len(rest) < len(text):
                yield Span("marker", text[: len(text) - len(rest)])
            text = rest
        if text:
            self._after_marker = False
            self._may_open = self._may_open and text.isspace()
            yield Span("thought" if self.thinking else "answer", text)

    def _cross(self, marker: str) -> None:
        assert self._markers is not None
        self._after_marker = True
        opens = marker == self._markers.start and self._may_open
        self.thinking = opens or (self.thinking and marker != self._markers.end)
        self._may_open = False


class StopScanner:
    """Passes text on until a stop string. The one that ends first wins, as in vLLM."""

    def __init__(self, stops: Sequence[str], keep_stop: bool) -> None:
        self.found: str | None = None
        self._stops = stops
        self._keep_stop = keep_stop
        self._held = ""

    def feed(self, text: str, may_stop: bool) -> str:
        seen = len(self._held)
        text = self._held + text
        starts = {stop: text.find(stop, max(0, seen - len(stop) + 1)) for stop in self._stops}
        ends = {stop: start + len(stop) for stop, start in starts.items() if start >= 0}
        if ends and may_stop:
            self.found, self._held = min(ends, key=ends.__getitem__), ""
            return text[: (ends if self._keep_stop else starts)[self.found]]
        undecided = _undecided_from(text, self._stops)
        self._held = text[undecided:]
        return text[:undecided]

    def flush(self) -> str:
        text, self._held = self._held, ""
        return text


class SequenceScanner:
    """Passes the text of tokens on until a stop that is a sequence of token ids."""

    def __init__(self, sequences: Sequence[tuple[int, ...]], keep_stop: bool) -> None:
        self.found: str | None = None
        self._sequences = sequences
        self._keep_stop = keep_stop
        self._ids: tuple[int, ...] = ()
        self._texts: list[str] = []

    def feed(self, token: int, text: str, may_stop: bool) -> str:
        self._ids += (token,)
        self._texts.append(text)
        for sequence in self._sequences if may_stop else ():
            if self._ids[-len(sequence) :] == sequence:
                self.found = "".join(self._texts[-len(sequence) :])
                ahead = "".join(self._texts[: -len(sequence)])
                self.flush()
                return ahead + (self.found if self._keep_stop else "")
        released = ""
        while self._ids and all(stop[: len(self._ids)] != self._ids for stop in self._sequences):
            self._ids = self._ids[1:]
            released += self._texts.pop(0)
        return released

    def flush(self) -> str:
        text = "".join(self._texts)
        self._ids, self._texts = (), []
        return text
