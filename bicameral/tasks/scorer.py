"""System 1 for a model, and for the tasks whose classifiers use it."""

from dataclasses import replace
from functools import partial

from bicameral.config.model import ModelConfig
from bicameral.config.types import PromptVersion
from bicameral.decision.reader import Reader, UsageReader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question, System1Result
from bicameral.errors import Conflict
from bicameral.model.spec import ModelSpec
from bicameral.tasks import classifiers
from bicameral.tasks.classifiers.protocol import ModelInput
from bicameral.tasks.predict import as_asked, result_of
from bicameral.tasks.task import Task


class TaskScorer:
    """Answers with the question's task if it has one, and else with the model alone."""

    def __init__(self, model: ModelConfig, spec: ModelSpec) -> None:
        self._model, self._spec = model, spec
        self._scorer = Scorer(model, spec)
        self.info = self._scorer.info
        self._uncalibrated: dict[tuple[bool, int], Scorer] = {}

    async def decide(
        self,
        reader: Reader,
        question: Question,
        task: Task | None = None,
        weights: bytes | None = None,
    ) -> System1Result:
        """`task` is the version that `question.task` describes."""
        if question.prompt_version:
            return await self._scorer_for(True, question.prompt_version).decide(reader, question)
        if task is None or (info := question.task) is None:
            return await self._scorer.decide(reader, question)
        classifier = classifiers.load(task)
        if problem := classifier.prompt_problem(self._scorer.prompt_form):
            raise Conflict(f"{info.name} {problem}", "task")
        counted = UsageReader(reader, question.cache_key, question.traced)
        given = ModelInput(
            question=replace(question, text=task.question, options=task.options, ordered=False),
            scorer=partial(self._scorer_for, task.family_prompt),
            reader=counted,
            digest=info.digest,
            weights=weights,
        )
        prediction = await classifier.predict_proba(given)
        result = result_of(prediction, task, self._spec.identity, counted.usage)
        return as_asked(replace(result, reads=counted.reads), question)

    def _scorer_for(self, family_prompt: bool, prompt_version: PromptVersion) -> Scorer:
        """With the prompts that a task was fitted to. Its correction replaces the temperatures."""
        if (key := (family_prompt, prompt_version)) not in self._uncalibrated:
            profile = self._spec.profile
            if not family_prompt:
                profile = replace(profile, text_prefix="", answer_header="")
            spec = replace(
                self._spec, temperatures={}, profile=profile, prompt_version=prompt_version
            )
            self._uncalibrated[key] = Scorer(self._model, spec)
        return self._uncalibrated[key]
