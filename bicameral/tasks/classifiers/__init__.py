"""The kinds of classifier. No module outside this package knows one from another."""

from typing import Any

from bicameral.errors import BadRequest, listed
from bicameral.tasks.classifiers.corrected import ExamplesClassifier, PriorClassifier
from bicameral.tasks.classifiers.encoder import EncoderClassifier
from bicameral.tasks.classifiers.head import HeadClassifier
from bicameral.tasks.classifiers.protocol import Classifier, Tensors
from bicameral.tasks.classifiers.staged import NoClassifier
from bicameral.tasks.task import Task

CLASSIFIERS: list[type[Classifier[Any]]] = [
    EncoderClassifier,
    HeadClassifier,
    PriorClassifier,
    ExamplesClassifier,
]
"""A fit tries each that uses its features. The first of those must succeed."""

without_rows = PriorClassifier.without_rows
for_stages_alone = NoClassifier.fit


def load(task: Task, tensors: Tensors | None = None) -> Classifier[Any]:
    """The task's classifier. Without `tensors`, it can only describe itself, or run in a worker."""
    kinds: list[type[Classifier[Any]]] = [*CLASSIFIERS, NoClassifier]
    for kind in kinds:
        if kind.method == task.answerer.method:
            if task.kind == "multilabel" and not kind.takes_sets:
                raise BadRequest(f"has the method {kind.method!r}, which gives only one label")
            return kind.load(task, tensors or {})
    known = listed([kind.method for kind in kinds])
    raise BadRequest(f"has the method {task.answerer.method[:100]!r}; this release has {known}")
