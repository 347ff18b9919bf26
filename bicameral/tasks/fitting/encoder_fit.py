"""Fits a task to a sentence encoder's embeddings."""

import re
from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from bicameral.errors import BadRequest
from bicameral.tasks.fitting.embedding_classifier import Labelled, fit_embeddings
from bicameral.tasks.fitting.metrics import Floats, Ints
from bicameral.tasks.fitting.resources import Resources, compute
from bicameral.tasks.fitting.training_set import HeldOut, TrainingSet
from bicameral.tasks.task import EncoderClassifier
from bicameral.tasks.version import TaskVersion

MAX_EXEMPLARS = 2048
"""Each decision is compared with these, in the Router."""
_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z][a-z])")


def name_rows(data: TrainingSet) -> list[tuple[str, int]]:
    """Options' names and descriptions. "true" or "3" says nothing about a text, and is left out."""
    names = data.options if data.kind == "choice" else ()
    spelled = [(_WORD_BREAK.sub(" ", name).strip() or name, i) for i, name in enumerate(names)]
    return spelled + [(text, data.options.index(name)) for name, text in data.descriptions.items()]


def has_two_answers(data: TrainingSet) -> bool:
    return len({*data.answers.tolist(), *(answer for _, answer in name_rows(data))}) > 1


def _sample(vectors: Floats, answers: Ints) -> Floats:
    """Taken from each label in turn, so that a rare one keeps all of its rows."""
    order = np.random.default_rng(0).permutation(len(answers))
    turns = np.zeros(len(answers))
    for answer in np.unique(answers):
        own = order[answers[order] == answer]
        turns[own] = np.arange(len(own))
    return np.asarray(vectors[np.argsort(turns, kind="stable")[:MAX_EXEMPLARS]])


async def fit_encoder(
    data: TrainingSet, resources: Resources
) -> tuple[TaskVersion, HeldOut | None]:
    if (encoder := resources.config.encoder) is None:
        raise BadRequest("the config has no encoder", "features")
    if not has_two_answers(data):
        raise BadRequest(f"an encoder needs rows or descriptions for two answers of a {data.kind}")
    names, done = name_rows(data), 0.0
    texts = [*data.texts, *(text for text, _ in names), *data.outside]
    vectors, identity = await resources.embeddings(texts)
    by_row, by_name, outside = np.split(vectors, np.cumsum([len(data.rows), len(names)]))
    # A text that the encoder cannot read has a vector of zeros, and would teach nothing true.
    readable, named_readable = np.asarray(by_row.any(1)), np.asarray(by_name.any(1))
    unreadable = len(data.rows) - int(readable.sum())
    data = replace(data, rows=list(compress(data.rows, readable.tolist())))
    name_answers = np.array([answer for _, answer in names], dtype=np.int64)
    rows = Labelled(by_row[readable], data.answers)
    named = Labelled(by_name[named_readable], name_answers[named_readable])
    outside = outside[outside.any(1)]
    if len({*rows.answers, *named.answers}) < 2:
        raise BadRequest("the encoder can read the rows or names of fewer than two answers")

    def advance(share: float) -> None:
        nonlocal done
        resources.progress("Fitting the classifier", done := done + share)

    def fit() -> tuple[TaskVersion, HeldOut | None]:
        advance(0)
        fitted = fit_embeddings(rows, named, data.groups, len(data.options), advance)
        own = held_out = None
        if fitted.held_out is not None:
            own = HeldOut(np.arange(len(data.rows)), fitted.held_out)
            every = fitted.classifier.probabilities(by_row)
            every[readable] = fitted.held_out
            held_out = HeldOut(np.arange(len(by_row)), every)
        report = {"unreadable_rows": unreadable}
        task = data.task(encoder.source, identity, EncoderClassifier(), own, **report)
        tensors = asdict(fitted.classifier) | {
            "in_scope": np.vstack([_sample(rows.features, data.answers), named.features]),
            "out_of_scope": _sample(outside, np.zeros(len(outside), dtype=np.int64)),
        }
        return TaskVersion.of(task, tensors, [*data.texts, *data.outside]), held_out

    return await compute(fit)
