"""Fits each kind of classifier that uses given features, and keeps the best on held-out rows."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from bicameral.errors import BadRequest
from bicameral.model.identity import Identity
from bicameral.tasks import classifiers
from bicameral.tasks.classifiers.protocol import Fitted
from bicameral.tasks.fitting.held_out import HeldOut
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.version import TaskVersion


@dataclass(frozen=True)
class Best:
    version: TaskVersion
    fitted: Fitted
    first_held_out: HeldOut | None
    """That of the first kind that was tried, whether or not it was kept."""

    @property
    def held_out(self) -> HeldOut | None:
        return self.fitted.held_out


async def fit_on_encoder(data: TrainingSet, resources: Resources) -> Best:
    identity = await resources.encoder_identity()
    if data.is_multilabel and data.shortfall:
        raise BadRequest(f"{data.shortfall}; add rows, or have a teacher label some texts")
    if not data.has_two_answers:
        raise BadRequest(f"an encoder needs rows or descriptions for two answers of a {data.kind}")
    return await _best("encoder", data, resources, resources.encoder.source, identity)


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
    kinds = (kind for kind in classifiers.CLASSIFIERS if kind.takes_sets or not data.is_multilabel)
    if features == "model" and not (await resources.language_model()).scorer.info.generates:
        kinds = (kind for kind in kinds if not kind.needs_hidden_states)
    first, *others = (kind for kind in kinds if kind.features == features)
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
        common = {key: HeldOut(rows, one.of_rows(rows)) for key, one in held_out.items()}
        scores = {key: data.figures(one)["held_out"] for key, one in common.items()}
        best = min(scores, key=lambda method: scores[method]["log_loss"])
    report = {"compared": scores, "skipped": skipped}
    version = await resources.compute(data.version, source, identity, fits[best], **report)
    return Best(version, fits[best], fits[first.method].held_out)
