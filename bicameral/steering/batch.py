"""Gives each token of a shared batch its own request's steering, one engine step at a time."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from bicameral.steering.adaptive import ConfidenceRule, ProbeRule, Step, adaptive_rule
from bicameral.steering.edit import EditBuffers, ProbeTap
from bicameral.steering.settings import Steering
from bicameral.steering.tokens import Delimiters


@dataclass(frozen=True)
class Slice:
    """One request's tokens in a step. A step's slices lie end to end, in order."""

    request: str
    settings: dict[str, object] | None
    start: int
    count: int
    prompt_length: int
    samples: bool
    """False for a chunk of a prefill that is not its last."""
    previous_token: int
    """The id at `start - 1` as the host knows it: -1 if there is none, or it is on the device."""


@dataclass
class _Sequence:
    steering: Steering
    unit_terms: torch.Tensor
    rule: ProbeRule | ConfidenceRule | None
    steps: list[Step] = field(default_factory=list)
    """One for each generated position, so that a recomputed position gets its strength again."""
    end: int = -1
    last_token: torch.Tensor | None = None

    def strengths(self, part: Slice) -> np.ndarray:
        if self.rule is None:
            return np.full(part.count, self.steering.strength)
        first = part.start - part.prompt_length
        generated = range(first, first + part.count)
        factors = [self.steps[index].factor if index >= 0 else 0.0 for index in generated]
        return np.array([self.steering.strength * factor for factor in factors])


class BatchSteerer:
    def __init__(self, buffers: EditBuffers, delimiters: Delimiters, tap: ProbeTap | None) -> None:
        self._buffers = buffers
        self._delimiters = delimiters
        self._tap = tap
        self._unsteered = buffers.unit_terms(None)
        self._sequences: dict[str, _Sequence] = {}
        self._slices: Sequence[Slice] = ()
        self._at_delimiter = torch.zeros(0)

    def before_pass(self, slices: Sequence[Slice], ids: torch.Tensor, live: Container[str]) -> None:
        """`ids` is on the device, because under asynchronous scheduling the host lacks them."""
        self._sequences = {key: value for key, value in self._sequences.items() if key in live}
        sequences = [self._sequence(part) for part in slices]
        if not any(sequences):
            if self._slices:
                self._buffers.clear()
            self._slices = ()
            return
        self._slices = slices
        pairs = list(zip(slices, sequences, strict=True))
        counts = [part.count for part in slices]
        owners = np.repeat(np.arange(len(slices)), counts)
        ungated = np.array([not (own and own.steering.step_begin_only) for own in sequences])
        strengths = np.hstack([own.strengths(p) if own else np.zeros(p.count) for p, own in pairs])

        ids = ids[: len(owners)].long()
        self._at_delimiter = self._delimiters.mask(ids, self._previous_ids(pairs, ids))
        edited = self._at_delimiter | _upload(ungated[owners], ids)
        terms = torch.stack([own.unit_terms if own else self._unsteered for own in sequences])
        self._buffers.load(terms, _upload(owners, ids), _upload(strengths, ids).float() * edited)

    def after_pass(self, logits: torch.Tensor) -> None:
        """Waits for the device, but only when the batch has an adaptive request."""
        last = -1
        for row, part in enumerate(self._slices):
            last += part.count
            own = self._sequences.get(part.request)
            if own is None or own.rule is None or not part.samples:
                continue
            del own.steps[part.start + part.count - part.prompt_length :]
            if isinstance(own.rule, ProbeRule):
                assert self._tap is not None
                own.steps.append(own.rule.after(float(self._tap.scores[last])))
            else:
                probabilities = logits[row].float().softmax(-1)
                top = probabilities.topk(min(own.rule.k, len(probabilities))).values.tolist()
                before = own.steps[-1] if own.steps else Step()
                own.steps.append(own.rule.after(before, top, bool(self._at_delimiter[last])))

    def _sequence(self, part: Slice) -> _Sequence | None:
        if part.settings and part.request not in self._sequences:
            steering = Steering(**part.settings)  # type: ignore[arg-type]
            terms = self._buffers.unit_terms(steering)
            self._sequences[part.request] = _Sequence(steering, terms, adaptive_rule(steering.type))
        return self._sequences.get(part.request)

    def _previous_ids(
        self, pairs: list[tuple[Slice, _Sequence | None]], ids: torch.Tensor
    ) -> torch.Tensor:
        ends = np.cumsum([part.count for part, _ in pairs])
        on_host = _upload(np.array([part.previous_token for part, _ in pairs]), ids)
        firsts = list(on_host.unbind())
        lasts = ids[_upload(ends - 1, ids)].unbind()
        for row, (part, own) in enumerate(pairs):
            if own:
                if own.last_token is not None and own.end == part.start:
                    firsts[row] = own.last_token
                own.end, own.last_token = part.start + part.count, lasts[row]
        previous = ids.roll(1)
        previous[_upload(np.append(0, ends[:-1]), ids)] = torch.stack(firsts)
        return previous


def _upload(values: np.ndarray, beside: torch.Tensor) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    # From pinned memory the copy does not wait for the device.
    return tensor.pin_memory().to(beside.device, non_blocking=True) if beside.is_cuda else tensor
