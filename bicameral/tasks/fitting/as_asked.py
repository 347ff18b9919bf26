"""A fit as its request asks for it, with a server or without."""

from collections.abc import Awaitable, Callable

from bicameral.errors import BadRequest
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.teacher import Suggestions, teach
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.stages.fit import fit_stages
from bicameral.tasks.version import TaskVersion


async def fit_as_asked(
    data: TrainingSet,
    request: FitRequest,
    resources: Resources,
    save: Callable[[Suggestions], Awaitable[None]] | None = None,
) -> TaskVersion:
    """`save` gets a teacher's labels."""
    report, confidence = {}, request.min_model_confidence
    if request.teacher:
        suggestions, about = await teach(data, request.teacher, confidence, resources)
        if save:
            await save(suggestions)
        sure = {text: label for text, (label, p) in suggestions.items() if p >= confidence}
        if len(set(sure.values())) < 2 and not data.rows:
            found = f"it was sure of {len(sure)} texts, and those do not have two different answers"
            raise BadRequest(f"{found}; lower min_model_confidence, or let it think", "teacher")
        data = await resources.compute(data.with_model_labels, sure)
        report["teacher"] = about.model_dump()
    if request.stages:
        return (await fit_stages(data, request.stages, resources)).with_report(**report)
    return (await fit_task(data, request.features, resources)).with_report(**report)
