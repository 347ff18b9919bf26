"""A language model labels a pool's texts. Each answer is stored, so none is asked for twice."""

from dataclasses import replace

from bicameral.decision.answers import answer_of
from bicameral.decision.multilabel import each_option
from bicameral.decision.probability import temper
from bicameral.decision.types import Distribution, Question
from bicameral.errors import PromptTooLong
from bicameral.schemas.settings import Teacher
from bicameral.schemas.tasks import TeacherReport
from bicameral.tasks.fitting.background import BackgroundModels, StoredAsker, each
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.stages.defaults import teacher_stages, with_defaults
from bicameral.tasks.task import described

Suggestions = dict[str, tuple[str, float]]
"""By text: its label, and how sure the model was of it."""


async def teach(
    data: TrainingSet, teacher: Teacher, min_confidence: float, resources: Resources
) -> tuple[Suggestions, TeacherReport]:
    """Under `thinking: auto`, it thinks about the answers that are under `min_confidence`."""
    models, texts = BackgroundModels(resources), data.pool[: teacher.max_texts]
    whole = Question(
        data.kind, data.question, described(data.kind, data.options, data.descriptions)
    )
    questions = each_option(whole) if data.is_multilabel else [whole]
    asker, stages, temperatures = StoredAsker(models), [], []
    for asked, model in teacher_stages(resources.config, resources.model, teacher):
        info = await models.info(model.name)
        stage = with_defaults(asked, model, info, questions[0], False)
        # A stage is asked without the model's temperature, and here no fit takes its place.
        own = info.temperatures.get(questions[0].kind, 1.0)
        temperatures.append(own if stage.stage == "model" else 1.0)
        # No bias is fitted to it, so the model's own strategy must deal with the options' order.
        stages.append(stage.model_copy(update={"strategy": None}))

    async def ask(question: Question) -> Distribution:
        for stage, temperature in zip(stages, temperatures, strict=True):
            found = temper((await asker.ask(stage, question)).probabilities, temperature)
            if max(found) >= min_confidence:
                break
        return found

    async def label(text: str) -> tuple[str, float] | None:
        try:
            found = [await ask(replace(question, state=(text,))) for question in questions]
        except PromptTooLong:
            return None
        probabilities = [yes for _, yes in found] if data.is_multilabel else found[0]
        return answer_of(data.kind, data.options, probabilities).label, min(map(max, found))

    labels = await each(label, texts, resources, "Asking the teacher")
    suggestions = {text: found for text, found in zip(texts, labels, strict=True) if found}
    return suggestions, TeacherReport(
        model=stages[0].name,
        texts=len(suggestions),
        confident=sum(confidence >= min_confidence for _, confidence in suggestions.values()),
        too_long=len(texts) - len(suggestions),
    )
