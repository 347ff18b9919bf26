"""A task: one question with an answerer fitted to labelled rows, and the folder that holds it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bicameral.config import Readout, Strategy
from bicameral.decision.head import File, load_file
from bicameral.decision.types import FIXED_OPTIONS, MAX_OPTIONS, Kind, TaskInfo
from bicameral.errors import ConfigError

TASK_FILE = "task.json"
HEAD_FILE = "head.safetensors"
TASK_VERSION = 2


class LinearHead(File):
    """Its numbers are in head.safetensors: `weight` [options, 2 x width] and `bias` [options]."""

    method: Literal["head"] = "head"


class Corrected(File):
    """System 1 as it is without the task, with a bias for each option and a temperature."""

    method: Literal["prior", "examples"]
    prompt: str
    """`chat` or `plain`, or `head` with the digest of a trained head's file."""
    readout: Readout | None
    strategy: Strategy
    examples: list[tuple[str, int]]
    bias: list[float]
    temperature: Annotated[float, Field(gt=0)]


class Task(File):
    format: Literal["bicameral-task"] = "bicameral-task"
    version: Literal[1, 2]
    """The two differ only in their prompts: see `Profile.for_task_version`."""
    model: str
    kind: Kind
    question: str
    options: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_OPTIONS)]
    answerer: Annotated[LinearHead | Corrected, Field(discriminator="method")]
    report: dict[str, Any] = Field(default_factory=dict)
    """How it was chosen, for people. The server does not read it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.options)
        if (
            len(set(self.options)) < count
            or FIXED_OPTIONS.get(self.kind, self.options) != self.options
        ):
            raise ValueError(f"the options repeat, or are not those of a {self.kind}")
        if isinstance(answerer := self.answerer, Corrected):
            answers = {answer for _, answer in answerer.examples}
            if len(answerer.bias) != count or not answers <= set(range(count)):
                raise ValueError("the bias or the examples do not fit the options")
        return self

    def info(self, name: str) -> TaskInfo:
        return TaskInfo(name, self.kind, self.question, self.options, self.answerer.method)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False, indent=2) + "\n"


def load_tasks(folder: Path | None, model_names: set[str]) -> Mapping[str, Task]:
    """Each subfolder is a task, named after it."""
    if folder is None:
        return {}
    if not folder.is_dir() or (folder / TASK_FILE).exists():
        raise ConfigError(
            f"{folder} must be a folder that has a subfolder for each task", "decide.tasks"
        )
    tasks: dict[str, Task] = {}
    asked: dict[object, str] = {}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or path.name.startswith((".", "__")):
            continue
        tasks[path.name] = task = load_file(Task, path / TASK_FILE, "decide.tasks")
        if task.model not in model_names:
            raise ConfigError(
                f"{path} was fitted for {task.model}; if that is this model, add it to aliases",
                "decide.tasks",
            )
        if isinstance(task.answerer, LinearHead) and not (path / HEAD_FILE).is_file():
            raise ConfigError(f"{path / HEAD_FILE} is missing", "decide.tasks")
        if (twin := asked.setdefault(task.info(path.name).key, path.name)) != path.name:
            raise ConfigError(f"{twin} and {path.name} ask the same question", "decide.tasks")
    return tasks
