"""An immutable version of a task: its document and its weights, addressed by their digest."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from bicameral.errors import BadRequest
from bicameral.tasks.task import BiasCorrection, EncoderClassifier, Task
from bicameral.tasks.text import KEY_BYTES, plain_text, text_key

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1"}


def _digest(document: str, weights: bytes) -> str:
    return hashlib.sha256(document.encode() + weights).hexdigest()


@dataclass(frozen=True)
class TaskVersion:
    task: Task
    weights: bytes = field(default=b"", repr=False)
    """A safetensors file. Empty only for a bias correction in format 1 or 2."""
    digest: str = ""
    """Of the files as they were first saved. A later release may write the document otherwise."""

    def __post_init__(self) -> None:
        if not self.digest:
            object.__setattr__(self, "digest", _digest(self.task.to_json(), self.weights))

    @classmethod
    def stored(cls, document: str, weights: bytes) -> Self:
        return cls(Task.model_validate_json(document), weights, _digest(document, weights))

    @classmethod
    def of(cls, task: Task, tensors: Mapping[str, NDArray[Any]], texts: Iterable[str]) -> Self:
        """`texts` are those that it was fitted to. Only their hashes are kept."""
        hashes = {text_key(form) for text in texts for form in (text, plain_text(text))}
        keys = np.frombuffer(b"".join(sorted(hashes)), "u1")
        stored = {name: np.ascontiguousarray(one, "f4") for name, one in tensors.items()}
        weights = save({**stored, "rows": keys.reshape(-1, KEY_BYTES)})
        checksum = hashlib.sha256(weights).hexdigest()
        return cls(task.model_copy(update={"weights_sha256": checksum}), weights)

    def with_report(self, **fields: Any) -> Self:
        task = self.task.model_copy(update={"report": self.task.report | fields})
        return type(self)(task, self.weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.weights, self.digest)  # Without the cached properties.

    @cached_property
    def bare_task(self) -> Task:
        """What a decision needs of the document."""
        return self.task.model_copy(update={"report": {}})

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
        """The `text_key` of each row that it was fitted to. Formats 1 and 2 do not record them."""
        rows = self.tensors.get("rows")
        return None if rows is None else {row.tobytes() for row in rows}

    def was_fitted_to(self, text: str) -> bool:
        """Whether the text is one of its recorded rows, but for case, spacing or punctuation."""
        keys = self.fitted_keys or ()
        forms = text, " ".join(text.split()), plain_text(text)
        return any(text_key(form) in keys for form in forms)

    def check(self) -> None:
        """For files that come from outside."""
        if self.task.weights_sha256 not in (None, hashlib.sha256(self.weights).hexdigest()):
            raise BadRequest("is not the file that its task was saved with", "weights")
        try:
            tensors = self.tensors
        except (SafetensorError, KeyError, ValueError) as error:
            raise BadRequest(f"is not a safetensors file of numbers: {error}", "weights") from None
        if "rows" in tensors and tensors["rows"].shape[1:] != (KEY_BYTES,):
            raise BadRequest(f"its rows must be hashes of {KEY_BYTES} bytes", "weights")
        if isinstance(self.task.answerer, BiasCorrection):
            return
        count, shapes = self.task.outputs, {key: one.shape for key, one in tensors.items()}
        fits = shapes.get("bias") == (count,) and shapes.get("weight", ())[:-1] == (count,)
        if isinstance(self.task.answerer, EncoderClassifier):
            width = shapes.get("weight", ())[1:]
            fits &= all(shapes.get(key, ())[1:] == width for key in ("in_scope", "out_of_scope"))
        if not fits or not all(np.isfinite(one).all() for one in tensors.values()):
            needed = f"a finite weight and bias for each of {count} options"
            raise BadRequest(f"has {shapes}; this task needs {needed}", "weights")
