"""The registry's list of tasks, which every Router holds, and which task answers a question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from bicameral.config.encoder import EncoderConfig
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import Kind
from bicameral.decision.types import Policy, Question, SkippedTask, TaskInfo, Thinking
from bicameral.errors import BadRequest, NotFound, listed
from bicameral.model.prompt import Image
from bicameral.schemas.settings import FileColumns
from bicameral.schemas.stages import StageName
from bicameral.tasks import classifiers
from bicameral.tasks.stages.record import FittedStage
from bicameral.tasks.task import Task


@dataclass(frozen=True)
class Entry:
    name: str
    source: Literal["registry", "folder"]
    model: str | None
    """The language model that it belongs to, if it uses or names one."""
    live: TaskInfo | None
    versions: dict[int, str] = field(default_factory=dict)
    """The digest of each version that is ready."""
    problem: str | None = None
    """Why a folder cannot be read."""
    policies: dict[int, Policy] = field(default_factory=dict)
    """For each version that is ready. A folder has none."""
    is_multilabel: bool = False
    """By a stored task's settings. It decides how the labels of an upload are read."""
    columns: FileColumns | None = None

    def policy_of(self, version: int) -> Policy:
        return self.policies.get(version) or Policy()


@dataclass(frozen=True)
class Catalog:
    revision: str = ""
    entries: tuple[Entry, ...] = ()
    """Where two tasks fit a request, the earlier answers."""

    def find(self, name: str, model: str | None = None) -> Entry:
        """With `model`, only among its tasks and those that belong to no model."""
        for entry in self._by_name.get(name, ()):
            if _is_open_to(entry.model, model):
                return entry
        known = [entry.name for entry in self.entries if _is_open_to(entry.model, model)]
        raise NotFound(f"there is no {name[:100]!r}; the tasks are: {listed(known)}", "task")

    def live_tasks(self, model: str | None) -> list[TaskInfo]:
        return [one.live for one in self.entries if one.live and _is_open_to(one.model, model)]

    def match(
        self, model: str | None, question: Question, thinking: Thinking
    ) -> tuple[TaskInfo | None, SkippedTask | None]:
        """The task that asks this question or, if one nearly does, why it does not answer."""
        same_question = self._by_question.get(question_key(question.kind, question.text), [])
        asking = [task for task in same_question if _is_open_to(task.model, model)]
        for task in asking:
            if options_difference(task, question.options) is None:
                if unsupported := _unsupported(task, question, thinking):
                    return None, SkippedTask(task.name, str(unsupported))
                return task, None
        if not asking:
            return None, None
        nearest = max(asking, key=lambda task: len(task.positions.keys() & set(question.options)))
        return None, SkippedTask(nearest.name, options_difference(nearest, question.options) or "")

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self.entries:
            found[entry.name].append(entry)
        return found

    @cached_property
    def _by_question(self) -> dict[object, list[TaskInfo]]:
        found: dict[object, list[TaskInfo]] = defaultdict(list)
        for task in (entry.live for entry in self.entries if entry.live):
            found[question_key(task.kind, task.question)].append(task)
        return found


def _is_open_to(owner: str | None, asked: str | None) -> bool:
    return owner is None or asked is None or owner == asked


def task_info(
    task: Task,
    *,
    name: str,
    version: int,
    digest: str,
    model: str | None,
    policy: Policy | None = None,
) -> TaskInfo:
    classifier, record = classifiers.load(task), task.stages
    stages: list[StageName] = [stage.stage for stage in record.stages] if record else []
    if stages and classifier.features == "encoder":
        stages.insert(0, "encoder")
    return TaskInfo(
        name=name,
        version=version,
        digest=digest,
        model=model,
        kind=task.kind,
        question=task.question,
        options=task.options,
        method=classifier.method,
        features=classifier.features,
        shows_rows=classifier.shows_rows or bool(record and record.examples),
        stages=tuple(stages),
        single_read=classifier.single_read,
        descriptions=task.descriptions,
        none_label=task.none_label,
        policy=policy or Policy(),
    )


def question_key(kind: Kind, text: str) -> tuple[Kind, str]:
    return kind, text.strip()


def options_difference(task: TaskInfo, options: Sequence[str]) -> str | None:
    """None if they are the task's options, in any order."""
    if added := [option for option in options if option not in task.positions]:
        return f"the task has no option {listed(added)}"
    found = {task.positions[option] for option in options}
    if missing := [option for index, option in enumerate(task.options) if index not in found]:
        return f"the request lacks the task's option {listed(missing)}"
    return "the request repeats an option" if len(options) > len(found) else None


def check_named(task: TaskInfo, question: Question, thinking: Thinking) -> None:
    """A task that the request names must answer it."""
    if unsupported := _unsupported(task, question, thinking):
        raise unsupported
    if question_key(task.kind, task.question) != question_key(question.kind, question.text):
        raise BadRequest("its kind or question differs from the one given", "task")
    if difference := options_difference(task, question.options):
        raise BadRequest(f"its options differ from those given: {difference}", "task")
    if not question.state:
        raise BadRequest("is required with a task: it holds the text to decide on", "state")


def _unsupported(task: TaskInfo, question: Question, thinking: Thinking) -> BadRequest | None:
    given = [key for key in ("examples", "readout", "layout", "strategy") if getattr(question, key)]
    if question.shortlist and not _can_narrow(task):
        given.append("shortlist")
    if task.kind == "multilabel" and thinking.mode in ("on", "auto"):
        given.append("thinking")
    if given or thinking.system2_only:
        return BadRequest("a task would not honour it", given[0] if given else "system2_only")
    if any(isinstance(part, Image) for part in question.state):
        return BadRequest("a task is fitted to text, not to images", "state")
    return None


def _can_narrow(task: TaskInfo) -> bool:
    return len(task.stages) > 1 and Question(task.kind, task.question, task.options).can_narrow


def uses_model(task: Task) -> bool:
    return classifiers.load(task).features == "model"


def model_problem(config: Config, model: ModelConfig | None, task: Task) -> str | None:
    """Why this server cannot run the task, on that model if it uses one."""
    for stage in task.stages.stages if task.stages else ():
        if stage_model(config, stage) is None:
            return (
                f"needs {stage.model} for its {stage.stage} stage; add that to the config's models"
            )
    if not uses_model(task):
        if encoder_for(config, task):
            return None
        remedy = "set that as the config's encoder.source, or add it to its encoders"
        return f"was fitted to the encoder {task.model}; {remedy}"
    if model is None:
        return f"was fitted for {task.model}, and this server has no language model"
    if _is_named(model, task.model):
        return None
    return f"was fitted for {task.model}; if that is this model, add it to aliases"


def encoder_for(config: Config, task: Task) -> EncoderConfig | None:
    """The configured encoder that the task was fitted to, if it uses one."""
    return next((one for one in config.all_encoders if _is_named(one, task.model)), None)


def stage_model(config: Config, stage: FittedStage) -> ModelConfig | None:
    """The configured model that has the stage's weights, and if several do, its name."""
    models = sorted(config.models, key=lambda model: model.name != stage.name)
    return next((one for one in models if one.decide.enabled and _is_named(one, stage.model)), None)


def _is_named(model: ModelConfig | EncoderConfig, name: str) -> bool:
    """Each decision asks, and `own_names` resolves a path on the disk."""
    return name == model.source or name in model.own_names


def default_model(config: Config, preferred: str | None = None) -> ModelConfig | None:
    """The preferred model if the config still has it, or else the first that decides."""
    named = [model for model in config.models if preferred in model.served_names]
    deciding = [model for model in config.models if model.decide.enabled]
    return next(iter([*named, *deciding, *config.models]), None)


def model_for(config: Config, task: Task | None, preferred: str | None) -> ModelConfig | None:
    """The model that a stored task belongs to, under a config that may have changed since.

    A task belongs to none unless it uses one, or its settings name one.
    """
    default = default_model(config, preferred)
    if task is None or not uses_model(task):
        return default if default and preferred in default.served_names else None
    candidates = [one for one in (default, *config.models) if one and one.decide.enabled]
    return next((one for one in candidates if not model_problem(config, one, task)), default)
