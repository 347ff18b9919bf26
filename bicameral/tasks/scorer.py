"""System 1 for a model and its fitted tasks."""

from dataclasses import replace
from functools import partial

from bicameral.config.model import ModelConfig
from bicameral.decision.probability import log_floored, softmax
from bicameral.decision.reader import Pooling, Read, Reader, UsageReader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Example, Question, State, System1Result, state_size
from bicameral.errors import Conflict
from bicameral.model.identity import Identity
from bicameral.model.prompt import Markup, Prompt, Tokens
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer, off_loop_if_long
from bicameral.tasks.task import BiasCorrection, Task


class TaskScorer:
    """Answers with the question's task if it has one, and else with the model alone."""

    def __init__(self, model: ModelConfig, spec: ModelSpec) -> None:
        self._model, self._spec = model, spec
        self._scorer = Scorer(model, spec)
        self.info = self._scorer.info
        self._bare: dict[tuple[bool, int], Scorer] = {}

    async def decide(
        self,
        reader: Reader,
        question: Question,
        task: Task | None = None,
        weights: bytes | None = None,
    ) -> System1Result:
        """`task` is the version that `question.task` describes."""
        if task is None or (info := question.task) is None:
            return await self._scorer.decide(reader, question)
        if problem := task.prompt_problem(self._scorer.prompt_form):
            raise Conflict(f"{info.name} {problem}", "task")
        counted = UsageReader(reader, question.cache_key, question.traced)
        scorer, answerer = self._scorer_for(task), task.answerer
        if isinstance(answerer, BiasCorrection):
            own = replace(question, text=task.question, options=task.options)
            base = await scorer.decide(counted, base_question(own, answerer))
            pairs, adaptation = zip(base.probabilities, answerer.bias, strict=True), base.adaptation
            scores = [log_floored(p) / answerer.temperature + bias for p, bias in pairs]
        else:
            # The worker writes the classifier's scores over the logits of the first token ids.
            tokenize = partial(classifier_prompt, scorer.tokenizer, task.question, question.state)
            prompt, start = await off_loop_if_long(state_size(question.state), tokenize)
            pooling = Pooling(start, info.digest, weights)
            read = Read(prompt, list(range(task.outputs)), pooling=pooling)
            scores, adaptation = (await counted.read(read)).values, "native"
        count = len(task.options)
        probabilities = softmax(scores[:count])
        above_chance = max(0.0, (count * max(probabilities) - 1) / (count - 1))
        in_scope = above_chance * softmax(scores[count:] or [0])[0]
        result = System1Result(probabilities, adaptation, True, counted.usage, counted.reads)
        return as_asked(
            replace(result, out_of_scope=1 - in_scope), question, task, self._spec.identity
        )

    def _scorer_for(self, task: Task) -> Scorer:
        prompts = task.answerer.prompt_version if isinstance(task.answerer, BiasCorrection) else 1
        key = task.version == 1, prompts
        if key not in self._bare:
            # A task's correction was fitted without the temperatures, and takes their place.
            profile = self._spec.profile.for_task_version(task.version)
            bare = replace(self._spec, temperatures={}, profile=profile, prompt_version=prompts)
            self._bare[key] = Scorer(self._model, bare)
        return self._bare[key]


def as_asked(
    result: System1Result, question: Question, task: Task, loaded: Identity
) -> System1Result:
    """A task's result, in the order of the request's options, and marked if it is not reliable."""
    assert question.task is not None
    positions, warning = question.task.positions, task.mismatch(loaded)
    ordered = [result.probabilities[positions[option]] for option in question.options]
    calibrated = task.calibrated and warning is None
    return replace(result, probabilities=ordered, calibrated=calibrated, warning=warning)


def classifier_prompt(
    tokenizer: PromptTokenizer, question: str, state: State
) -> tuple[Tokens, int]:
    """The prompt, and the position from which hidden states are averaged. It lists no options.

    Stored classifiers depend on this text, so a change of it is a new version of the task format.
    """
    opening: Prompt = [Markup(tokenizer.text_prefix), f"Question: {question}\nText:"]
    prompt = tokenizer.encode([*opening, " ", *state, "\nAnswer:"])
    return prompt, min(len(tokenizer.encode(opening).ids), len(prompt.ids) - 1)


def base_question(question: Question, answerer: BiasCorrection) -> Question:
    """The question as it was put to System 1 when the correction was fitted."""
    return replace(
        question,
        examples=tuple(Example((state,), answer) for state, answer in answerer.examples),
        strategy=answerer.strategy,
        readout=answerer.readout,
        layout="question_first" if answerer.readout else None,
        task=None,
    )
