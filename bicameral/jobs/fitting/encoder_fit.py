"""Fits a task to a sentence encoder's embeddings."""

import re
from dataclasses import asdict, replace

import numpy as np

from bicameral.errors import BadRequest
from bicameral.jobs.fitting.resources import Resources, compute
from bicameral.jobs.fitting.training_set import HeldOut, TrainingSet
from bicameral.tasks.task import EncoderClassifier
from bicameral.tasks.version import TaskVersion
from bicameral.training.embedding_classifier import Labelled, fit_embeddings
from bicameral.training.metrics import Floats, Ints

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
    # A text that the encoder cannot read has a vector of zeros, and would teach nothing true.
    by_row, _ = await resources.embeddings(data.texts)
    readable = [index for index, vector in enumerate(by_row) if vector.any()]
    whole, data = data, replace(data, rows=[data.rows[index] for index in readable])
    if not has_two_answers(data):
        problem = f"an encoder needs rows or descriptions for two answers of a {data.kind}"
        unread = len(whole.rows) - len(data.rows)
        raise BadRequest(problem + f", and it cannot read {unread} of the rows" * bool(unread))
    names, done = name_rows(data), 0.0
    others, identity = await resources.embeddings([*(text for text, _ in names), *data.outside])
    width = others.shape[1] if len(others) else by_row.shape[1]
    by_name, outside = np.split(others.reshape(-1, width), [len(names)])
    outside = outside[outside.any(1)]
    rows = Labelled(by_row[readable].reshape(-1, width), data.answers)
    named = Labelled(by_name, np.array([answer for _, answer in names], dtype=np.int64))
    named = Labelled(by_name[by_name.any(1)], named.answers[by_name.any(1)])

    def advance(share: float) -> None:
        nonlocal done
        resources.progress("Fitting the classifier", done := done + share)

    def fit() -> tuple[TaskVersion, HeldOut | None]:
        advance(0)
        fitted = fit_embeddings(rows, named, data.groups, len(data.options), advance)
        own = held_out = None
        if fitted.held_out is not None:
            own = HeldOut(np.arange(len(readable)), fitted.held_out)
            every = np.tile(fitted.classifier.probabilities(np.zeros((1, width))), (len(by_row), 1))
            every[readable] = fitted.held_out
            held_out = HeldOut(np.arange(len(by_row)), every)
        unread = len(whole.rows) - len(data.rows)
        task = data.task(encoder.source, identity, EncoderClassifier(), own, unreadable_rows=unread)
        tensors = asdict(fitted.classifier) | {
            "in_scope": np.vstack([_sample(rows.features, data.answers), named.features]),
            "out_of_scope": _sample(outside, np.zeros(len(outside), dtype=np.int64)),
        }
        return TaskVersion.of(task, tensors, [*data.texts, *data.outside]), held_out

    return await compute(fit)
