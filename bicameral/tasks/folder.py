"""Reads and writes a task's folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from bicameral.config.validation import load_file
from bicameral.data.files import check_writable
from bicameral.errors import BadFile, ConfigError
from bicameral.tasks.task import LinearClassifier, Task

TASK_FILE = "task.json"
CLASSIFIER_FILE = "head.safetensors"


def load_tasks(folder: Path | None, model_names: set[str]) -> Mapping[str, Task]:
    """Each subfolder is a task, named after it."""
    if folder is None:
        return {}
    if not folder.is_dir() or (folder / TASK_FILE).exists():
        raise ConfigError(f"{folder} must have a subfolder for each task", "decide.tasks")
    tasks: dict[str, Task] = {}
    asked: dict[object, str] = {}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or path.name.startswith((".", "__")):
            continue
        tasks[path.name] = task = load_file(Task, path / TASK_FILE, "decide.tasks")
        if task.model not in model_names:
            remedy = "if that is this model, add it to aliases"
            raise ConfigError(f"{path} was fitted for {task.model}; {remedy}", "decide.tasks")
        if isinstance(task.answerer, LinearClassifier) and not (path / CLASSIFIER_FILE).is_file():
            raise ConfigError(f"{path / CLASSIFIER_FILE} is missing", "decide.tasks")
        if (twin := asked.setdefault(task.info(path.name).key, path.name)) != path.name:
            raise ConfigError(f"{twin} and {path.name} ask the same question", "decide.tasks")
    return tasks


def write_task(folder: Path, task: Task, classifier: bytes | None) -> None:
    """Written beside its place and moved in, so that a server never loads half a task."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    (partial / TASK_FILE).write_text(task.to_json(), encoding="utf-8")
    if classifier:
        (partial / CLASSIFIER_FILE).write_bytes(classifier)
    for name in (TASK_FILE, CLASSIFIER_FILE):
        (folder / name).unlink(missing_ok=True)
    partial.replace(folder)


def check_task_folder(out: Path, overwrite: bool) -> None:
    check_writable(out.with_name(f".{out.name}.probe"))
    if out.name.startswith((".", "__")):
        raise BadFile(f"a server skips a folder named {out.name}")
    held = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_file() or held - {TASK_FILE, CLASSIFIER_FILE}:
        raise BadFile(f"{out} is not a task's folder; name a new one")
    if held and not overwrite:
        raise BadFile(f"{out} holds a task; pass --overwrite to replace it")
