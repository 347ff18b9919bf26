"""Directions as a difference of means: between kinds of reasoning step, or between paired texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from bicameral.errors import BadFile
from bicameral.model.spec import Site
from bicameral.steering.directions import Direction, SiteDirection
from bicameral.steering.local_model import LocalModel, Trace
from bicameral.steering.tokens import Delimiters, base_texts


@dataclass
class Mean:
    """A running mean for each site, so that memory does not grow with the examples."""

    count: int = 0
    sums: dict[Site, torch.Tensor] = field(default_factory=dict)

    def add(self, activations: Mapping[Site, torch.Tensor], rows: Sequence[int]) -> None:
        self.count += len(rows)
        for site, values in activations.items():
            self.sums[site] = values[list(rows)].double().sum(0) + self.sums.get(site, 0)


def difference(positive: Mean, negative: Mean, model: str) -> Direction | None:
    """None if no site has both classes and a difference between them."""
    sites = {}
    for site in positive.sums if positive.count and negative.count else ():
        high, low = positive.sums[site] / positive.count, negative.sums[site] / negative.count
        vector = high - low
        if 0 < vector.norm() < torch.inf:
            unit = vector / vector.norm()
            sites[site] = SiteDirection(vector.float(), (float(high @ unit), float(low @ unit)))
    return Direction(sites, model) if sites else None


class StepMeans:
    """The mean activation ahead of each kind of step. `keywords` names the kinds."""

    def __init__(
        self, model: LocalModel, keywords: Mapping[str, Sequence[str]], split: bool
    ) -> None:
        self._model = model
        self._keywords = keywords
        texts = base_texts(model.tokenizer)
        self._delimiters = Delimiters.of(texts, model.vocabulary_size, split, "cpu")
        self.positives = {name: Mean() for name in keywords}
        self.negatives = Mean()
        self.skipped = 0

    def add(self, trace: Trace) -> None:
        steps = self._model.decode(trace.reply).casefold().split("\n\n")
        ids = torch.tensor(trace.reply, dtype=torch.long)
        previous = torch.tensor([-1, *trace.reply])[:-1]
        delimiters = self._delimiters.mask(ids, previous).nonzero().flatten().tolist()
        if len(steps) != len(delimiters) + 1:
            self.skipped += 1
            return
        positions = [len(trace.prompt) + index for index in [-1, *delimiters]]
        activations = self._model.activations(trace.prompt + trace.reply, positions)
        labelled: set[int] = set()
        for name, words in self._keywords.items():
            rows = [i for i, step in enumerate(steps) if any(w.casefold() in step for w in words)]
            self.positives[name].add(activations, rows)
            labelled.update(rows)
        self.negatives.add(activations, [i for i in range(len(steps)) if i not in labelled])


@dataclass(frozen=True)
class Pair:
    prompt: str
    positive: str
    negative: str


def from_pairs(model: LocalModel, pairs: Iterable[Pair]) -> Direction:
    """Each text is read as the reply to its prompt, and counts as the mean over its tokens."""
    positive, negative = Mean(), Mean()
    for pair in pairs:
        prompt = model.prompt(pair.prompt, thinking=False)
        for mean, text in ((positive, pair.positive), (negative, pair.negative)):
            ids = prompt + model.encode(text)
            activations = model.activations(ids, range(len(prompt), len(ids)))
            mean.add({site: y.mean(0, keepdim=True) for site, y in activations.items()}, [0])
    if (direction := difference(positive, negative, model.name)) is None:
        raise BadFile("the positive and the negative texts do not differ")
    return direction
