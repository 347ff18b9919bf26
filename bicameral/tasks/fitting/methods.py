"""Fits each kind of classifier that uses given features, and keeps the best on held-out rows."""

from dataclasses import asdict, dataclass, replace
from functools import reduce

import numpy as np

from bicameral.errors import BadRequest
from bicameral.model.identity import Identity
from bicameral.tasks import classifiers
from bicameral.tasks.classifiers.protocol import Fitted
from bicameral.tasks.fitting.metrics import score
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import HeldOut, TrainingSet
from bicameral.tasks.version import TaskVersion


@dataclass(frozen=True)
class Best:
    version: TaskVersion
    held_out: HeldOut | None
    first_held_out: HeldOut | None
    """That of the first kind that was tried, whether or not it was kept."""


async def fit_on_encoder(data: TrainingSet, resources: Resources) -> Best:
    """Rows that the encoder cannot read are left out, and are held out at chance."""
    identity, encoder = await resources.encoder_identity(), resources.config.encoder
    assert encoder is not None
    if not data.has_two_answers:
        raise BadRequest(f"an encoder needs rows or descriptions for two answers of a {data.kind}")
    texts = [*data.texts, *data.name_rows, *data.outside]
    vectors = await resources.embeddings(texts)
    unreadable = {text for text, vector in zip(texts, vectors, strict=True) if not vector.any()}
    del vectors
    kept = [index for index, text in enumerate(data.texts) if text not in unreadable]
    readable = replace(
        data,
        rows=[data.rows[index] for index in kept],
        outside=[text for text in data.outside if text not in unreadable],
    )
    best = await _best("encoder", readable, resources, encoder.source, identity)
    version = best.version.with_report(unreadable_rows=len(data.rows) - len(kept))
    if best.held_out is None:
        return replace(best, version=version)
    every = np.full((len(data.rows), len(data.options)), 1 / len(data.options))
    every[np.array(kept)[best.held_out.indices]] = best.held_out.probabilities
    return replace(best, version=version, held_out=HeldOut(np.arange(len(every)), every))


async def fit_on_model(data: TrainingSet, resources: Resources, every_method: bool = True) -> Best:
    if data.shortfall:
        raise BadRequest(data.shortfall)
    model = await resources.language_model()
    source, identity = model.config.source, model.spec.identity
    return await _best("model", data, resources, source, identity, every_method)


async def model_as_it_is(data: TrainingSet, resources: Resources) -> TaskVersion:
    model, fitted = (
        await resources.language_model(),
        await classifiers.without_rows(data, resources),
    )
    version = replace(data, rows=[]).version(model.config.source, model.spec.identity, fitted)
    return version.with_report(rows=len(data.rows))


async def _best(
    features: str,
    data: TrainingSet,
    resources: Resources,
    source: str,
    identity: Identity,
    every_method: bool = True,
) -> Best:
    """The kind with the lowest log-loss, on the rows that all of them have held out."""
    first, *others = (kind for kind in classifiers.CLASSIFIERS if kind.features == features)
    await resources.compute(lambda: data.groups)  # Slow, and else first needed on the event loop.
    fits: dict[str, Fitted] = {first.method: await first.fit(data, resources)}
    skipped = {}
    for kind in others if every_method else ():
        try:
            fits[kind.method] = await kind.fit(data, resources)
        except BadRequest as error:
            skipped[kind.method] = error.message
    held_out = {method: one.held_out for method, one in fits.items() if one.held_out}
    scores, best = {}, first.method
    if held_out:
        rows = reduce(np.intersect1d, (one.indices for one in held_out.values()))
        scores = {
            key: score(one.of_rows(rows), data.answers[rows]) for key, one in held_out.items()
        }
        best = min(scores, key=lambda method: scores[method].log_loss)
    report = {"compared": {key: asdict(one) for key, one in scores.items()}, "skipped": skipped}
    version = await resources.compute(data.version, source, identity, fits[best], **report)
    return Best(version, fits[best].held_out, fits[first.method].held_out)
