"""Reads and checks the task folders that a config serves."""

from pathlib import Path

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.errors import BadFile, BadRequest, ConfigError
from bicameral.tasks.catalog import model_problem, question_key
from bicameral.tasks.files import CLASSIFIER_FILE, TASK_FILE, document_of, read_files
from bicameral.tasks.version import TaskVersion


def served_folders(config: Config) -> dict[str | None, Path]:
    """The folders of tasks, by the name of the model that they belong to, if they do."""
    found = {None: config.tasks} | {model.name: model.decide.tasks for model in config.models}
    return {name: folder for name, folder in found.items() if folder}


def task_folders(folder: Path) -> list[Path]:
    """Each subfolder is a task, named after it."""
    if not folder.is_dir() or (folder / TASK_FILE).exists():
        raise BadFile(f"{folder} must have a subfolder for each task")
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.is_dir() and not path.name.startswith((".", "__"))]


def read_task(folder: Path) -> TaskVersion:
    """The folder's version, checked. Raises BadFile, which names the file at fault."""
    fields, weights = read_files(folder)
    try:
        version = TaskVersion(document_of(fields), weights)
        version.check()
    except BadRequest as error:
        if error.param != "weights":
            raise BadFile(f"{folder / TASK_FILE}: {error}") from None
        problem = error.message if weights else "is missing"
        raise BadFile(f"{folder / CLASSIFIER_FILE} {problem}") from None
    return version


def check_served_folders(
    config: Config, model: ModelConfig | None = None, prompt_form: str = ""
) -> None:
    """Checks a model's folders, or without a model those that belong to none."""
    key, folder = ("decide.tasks", model.decide.tasks) if model else ("tasks", config.tasks)
    try:
        versions = {path: read_task(path) for path in task_folders(folder)} if folder else {}
    except BadFile as error:
        raise ConfigError(error.message, key) from None
    asked: dict[object, str] = {}
    for path, version in versions.items():
        task, classifier = version.task, version.classifier
        if model is None and classifier.features == "model":
            raise ConfigError(f"{path} uses a language model; put it in its decide.tasks", key)
        if problem := model_problem(config, model, task) or classifier.prompt_problem(prompt_form):
            raise ConfigError(f"{path} {problem}", key)
        question = question_key(task.kind, task.question), frozenset(task.options)
        if (twin := asked.setdefault(question, path.name)) != path.name:
            raise ConfigError(f"{twin} and {path.name} ask the same question", key)
