"""Takes texts out of a version: their embeddings, its prompts' examples, and their own n-grams.

What its weights have learnt from them stays, until a new version is fitted.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from safetensors.numpy import save

from bicameral.tasks.classifiers.protocol import EncodedText
from bicameral.tasks.files import document_of
from bicameral.tasks.text import plain_text, text_key
from bicameral.tasks.version import TaskVersion, erased_key, pool_key

MAX_CHANGED_SHARE = 0.2
"""Of a version's rows. Once more have gone, its certificates describe another classifier."""


@dataclass(frozen=True)
class Traces:
    """Texts to forget, with the hashes by which a version knows them."""

    texts: Sequence[str]

    def labelled_in(self, version: TaskVersion) -> list[str]:
        known, shown = version.fitted_keys or set(), set(shown_texts(version))
        pairs = zip(self.texts, self._row_keys, strict=True)
        return [text for text, keys in pairs if text in shown or not known.isdisjoint(keys)]

    def pooled_in(self, version: TaskVersion) -> list[str]:
        if (pool := version.tensors.get("pool")) is None:
            return []
        return [self.texts[index] for index in np.flatnonzero(np.isin(self._pool_keys, pool))]

    def are_in(self, version: TaskVersion) -> bool:
        return bool(self.texts and (self.labelled_in(version) or self.pooled_in(version)))

    def embedded_in(self, version: TaskVersion) -> list[str]:
        """Those whose embeddings it may hold. A model's labels made rows of a pool's texts."""
        by_model = self.pooled_in(version) if version.task.report.get("model_labelled_rows") else []
        return [*self.labelled_in(version), *by_model]

    @cached_property
    def _row_keys(self) -> list[tuple[bytes, bytes]]:
        return [(text_key(text), text_key(" ".join(text.split()))) for text in self.texts]

    @cached_property
    def _pool_keys(self) -> Sequence[np.uint64]:
        return list(map(pool_key, self.texts))


@dataclass(frozen=True)
class Forgotten:
    version: TaskVersion
    voids_certificates: bool


def shown_texts(version: TaskVersion) -> list[str]:
    """The rows that its prompts may quote."""
    staged = version.task.stages.examples if version.task.stages else []
    return [*version.classifier.shown_texts, *(text for text, _ in staged)]


def forget(version: TaskVersion, traces: Traces, encoded: Sequence[EncodedText]) -> Forgotten:
    """`encoded` has the embeddings of `traces.embedded_in(version)`, by one encoder or more."""
    labelled, pooled = traces.labelled_in(version), traces.pooled_in(version)
    fields, tensors, before = (
        json.loads(version.document),
        dict(version.tensors),
        version.classifier,
    )
    after, changed = before.without(set(labelled), encoded), 0
    if after is not before:
        answerer, own = after.save()
        tensors = {k: v for k, v in tensors.items() if k not in before.save()[1]} | dict(own)
        fields["answerer"] |= {key: answerer.get(key) for key in before.save()[0]}
        changed = len({*labelled, *(one.text for one in encoded)})
    if (record := version.task.stages) and record.examples:
        quoted = set(labelled)
        kept = np.array([text not in quoted for text, _ in record.examples])
        examples = zip(record.examples, kept, strict=True)
        fields["stages"]["examples"] = [example for example, stays in examples if stays]
        tensors["examples"] = tensors["examples"][kept]

    if "rows" in tensors:
        forms = ((text, " ".join(text.split()), plain_text(text)) for text in labelled)
        gone = {text_key(form) for own in forms for form in own}
        stays = np.array([row.tobytes() not in gone for row in tensors["rows"]], bool)
        tensors["rows"] = tensors["rows"][stays]
        if pooled:
            tensors["pool"] = np.setdiff1d(tensors["pool"], np.array(list(map(pool_key, pooled))))
        marks = np.array([*tensors.get("erased", ()), *map(erased_key, (*labelled, *pooled))], "u4")
        tensors["erased"] = np.unique(marks)
    weights = save({name: np.ascontiguousarray(one) for name, one in tensors.items()})
    report = fields.setdefault("report", {})
    report["erased_rows"] = (earlier := report.get("erased_rows", 0)) + changed
    # Each further fifth voids those that it has earned since.
    step = MAX_CHANGED_SHARE * max(1, report.get("rows", 0))
    is_other = report["erased_rows"] // step > earlier // step
    weights = weights if tensors else b""
    fields["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    changes_prompt = after.shown_texts != before.shown_texts
    # Without a row that fits no option, texts like it score higher than they were certified at.
    loosens = len(tensors.get("out_of_scope", ())) < len(version.tensors.get("out_of_scope", ()))
    voids = is_other or changes_prompt or loosens
    return Forgotten(TaskVersion(document_of(fields), weights), voids)
