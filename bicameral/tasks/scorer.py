"""System 1 for a model and its fitted tasks."""

from collections.abc import Mapping
from dataclasses import replace

from bicameral.config.model import ModelConfig
from bicameral.decision.probability import log_floored, softmax
from bicameral.decision.reader import Pooling, Read, Reader, UsageReader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Example, Question, State, System1Result
from bicameral.errors import ConfigError
from bicameral.model.prompt import Markup, Prompt, Tokens
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.tasks.task import BiasCorrection, Task


class TaskScorer:
    """Answers with the question's task if it has one, and else with the model alone."""

    def __init__(self, model: ModelConfig, spec: ModelSpec, tasks: Mapping[str, Task]) -> None:
        self._scorer, self._tasks = Scorer(model, spec), tasks
        self.info = replace(self._scorer.info, tasks={n: task.info(n) for n, task in tasks.items()})
        form = self._scorer.prompt_form
        for name, task in tasks.items():
            if isinstance(task.answerer, BiasCorrection) and task.answerer.prompt != form:
                raise ConfigError(
                    f"{name} was fitted to the {task.answerer.prompt} prompt, and this model now "
                    f"has the {form} one; fit it again",
                    "decide.tasks",
                )
        # A task's correction was fitted without the temperatures, and takes their place.
        bare = replace(spec, temperatures={})
        self._for_version = {
            version: Scorer(model, replace(bare, profile=spec.profile.for_task_version(version)))
            for version in {task.version for task in tasks.values()}
        }

    async def decide(self, reader: Reader, question: Question) -> System1Result:
        if (name := question.task) is None:
            return await self._scorer.decide(reader, question)
        task, counted = self._tasks[name], UsageReader(reader, question.cache_key, question.traced)
        scorer, answerer = self._for_version[task.version], task.answerer
        if isinstance(answerer, BiasCorrection):
            own = replace(question, text=task.question, options=task.options)
            base = await scorer.decide(counted, base_question(own, answerer))
            pairs, adaptation = zip(base.probabilities, answerer.bias, strict=True), base.adaptation
            scores = [log_floored(p) / answerer.temperature + bias for p, bias in pairs]
        else:
            # The worker writes the classifier's scores over the logits of the first token ids.
            prompt, start = classifier_prompt(scorer.tokenizer, task.question, question.state)
            read = Read(prompt, list(range(len(task.options))), pooling=Pooling(start, name))
            scores, adaptation = (await counted.read(read)).values, "native"
        by_option = dict(zip(task.options, softmax(scores), strict=True))
        ordered = [by_option[option] for option in question.options]
        return System1Result(ordered, adaptation, True, counted.usage, name, counted.reads)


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
