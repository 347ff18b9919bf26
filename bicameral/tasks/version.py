"""An immutable version of a task: its document and its weights, addressed by their digest."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from bicameral.config.validation import validate
from bicameral.errors import BadRequest
from bicameral.tasks import classifiers
from bicameral.tasks.classifiers.protocol import Classifier, Tensors
from bicameral.tasks.files import document_of
from bicameral.tasks.task import Task
from bicameral.tasks.text import KEY_BYTES, plain_text, text_key

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1"}
_TYPES |= {"U32": "<u4", "U64": "<u8"}


class HeldOutAnswer(NamedTuple):
    """What a fit said of one of its rows, while it held that out."""

    label: str
    predicted: str
    probability: float
    """That of the label."""


@dataclass(frozen=True)
class TaskVersion:
    document: str = field(repr=False)
    """task.json as it was first saved, in whichever format that was."""
    weights: bytes = field(default=b"", repr=False)
    """A safetensors file. It may be empty in format 1."""
    held_out: Mapping[str, HeldOutAnswer] = field(default_factory=dict, repr=False, compare=False)
    """By text, straight after its fit. It is no part of the files."""

    @classmethod
    def of(
        cls, task: Task, tensors: Tensors, texts: Iterable[str], unlabelled: Sequence[str] = ()
    ) -> Self:
        """Of the texts that it was fitted to, with a person's label or without, it keeps hashes."""
        hashes = {text_key(form) for text in texts for form in (text, plain_text(text))}
        keys = np.frombuffer(b"".join(sorted(hashes)), "u1")
        stored = {
            name: np.ascontiguousarray(one, None if one.dtype.kind == "u" else "f4")
            for name, one in tensors.items()
        }
        if unlabelled:
            stored["pool"] = np.unique(np.array(list(map(pool_key, unlabelled)), "u8"))
        weights = save({**stored, "rows": keys.reshape(-1, KEY_BYTES)})
        checksum = {"weights_sha256": hashlib.sha256(weights).hexdigest()}
        fields = task.model_dump(mode="json", exclude=None if task.stages else {"stages"})
        return cls(document_of(fields | checksum), weights)

    def with_report(self, **more: Any) -> Self:
        fields = json.loads(self.document)
        fields["report"] |= more
        return replace(self, document=document_of(fields))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.document, self.weights)  # Without the cached properties.

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.document.encode() + self.weights).hexdigest()

    @cached_property
    def task(self) -> Task:
        return validate(Task, json.loads(self.document))

    @cached_property
    def bare_task(self) -> Task:
        """What a decision needs of the document."""
        return self.task.model_copy(update={"report": {}})

    @cached_property
    def classifier(self) -> Classifier[Any]:
        return classifiers.load(self.task, self.tensors)

    @cached_property
    def tensors(self) -> dict[str, NDArray[Any]]:
        found = {}
        views = deserialize(self.weights) if self.weights else ()  # type: ignore[no-untyped-call]
        for name, view in views:
            values = np.frombuffer(view["data"], _TYPES[view["dtype"]]).reshape(view["shape"])
            # NumPy has no bfloat16, which is the upper half of a float32.
            found[name] = (
                (values.astype("u4") << 16).view("f4") if view["dtype"] == "BF16" else values
            )
        return found

    @cached_property
    def fitted_keys(self) -> set[bytes] | None:
        """The `text_key` of each row that it was fitted to. None if it does not record them."""
        rows = self.tensors.get("rows")
        return None if rows is None else {row.tobytes() for row in rows}

    def was_fitted_to(self, text: str) -> bool:
        """Whether the text is one of its recorded rows, but for case, spacing or punctuation."""
        keys = self.fitted_keys or ()
        forms = text, " ".join(text.split()), plain_text(text)
        return any(text_key(form) in keys for form in forms)

    def had_in_pool(self, text: str) -> bool:
        """Whether it learnt from the text with no label, or with a model's."""
        if (keys := self.tensors.get("pool")) is None:
            return False
        key = pool_key(text)
        return key in keys[np.searchsorted(keys, key) :][:1]

    def had_erased(self, text: str) -> bool:
        """Whether it may have learnt from the text before that was erased."""
        return erased_key(text) in self._erased_keys if self._erased_keys else False

    @cached_property
    def _erased_keys(self) -> set[int]:
        return set(np.ravel(self.tensors.get("erased", ())).tolist())

    def check(self) -> None:
        """Raises BadRequest unless the files are whole and fit each other."""
        if self.task.weights_sha256 not in (None, hashlib.sha256(self.weights).hexdigest()):
            raise BadRequest("is not the file that its task was saved with", "weights")
        try:
            tensors = self.tensors
        except (SafetensorError, KeyError, ValueError) as error:
            raise BadRequest(f"is not a safetensors file of numbers: {error}", "weights") from None
        if "rows" in tensors and tensors["rows"].shape[1:] != (KEY_BYTES,):
            raise BadRequest(f"its rows must be hashes of {KEY_BYTES} bytes", "weights")
        if "pool" in tensors and not np.array_equal(tensors["pool"], np.unique(tensors["pool"])):
            raise BadRequest("its pool must be a sorted list of hashes", "weights")
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise BadRequest("has numbers that are not finite", "weights")
        self.classifier.check_tensors()
        if self.task.stages:
            self.task.stages.check(len(self.task.options), self.classifier.features, tensors)


def pool_key(text: str) -> np.uint64:
    """Shorter than a row's, since a pool is large, and a false match only leaves a test row out."""
    return np.uint64(int.from_bytes(text_key(plain_text(text))[:8]))


def erased_key(text: str) -> int:
    """Enough to keep the text from certifying the version, and too short to find the text by."""
    return int(pool_key(text)) >> 40
