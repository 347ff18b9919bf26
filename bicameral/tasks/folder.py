"""Reads and writes a task's folder."""

from collections.abc import Mapping
from pathlib import Path

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.validation import load_file
from bicameral.data.files import check_writable, replace_folder
from bicameral.errors import BadFile, BadRequest, ConfigError
from bicameral.tasks.catalog import model_problem, question_key
from bicameral.tasks.task import BiasCorrection, Task
from bicameral.tasks.version import TaskVersion

TASK_FILE = "task.json"
CLASSIFIER_FILE = "head.safetensors"
# Only `bicameral tasks push` and `pull` use these.
ROWS_FILE = "rows.jsonl"
TEST_ROWS_FILE = "test_rows.jsonl"
SETTINGS_FILE = "settings.json"
_KEY = "decide.tasks"


def task_folders(folder: Path) -> list[Path]:
    """Each subfolder is a task, named after it."""
    if not folder.is_dir() or (folder / TASK_FILE).exists():
        raise ConfigError(f"{folder} must have a subfolder for each task", _KEY)
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.is_dir() and not path.name.startswith((".", "__"))]


def read_task(folder: Path, key: str = _KEY) -> TaskVersion:
    task, file = load_file(Task, folder / TASK_FILE, key), folder / CLASSIFIER_FILE
    if isinstance(task.answerer, BiasCorrection) and not task.weights_sha256:
        return TaskVersion(task)
    try:
        version = TaskVersion(task, file.read_bytes())
        version.check()
    except FileNotFoundError:
        raise ConfigError(f"{file} is missing", key) from None
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}", key) from None
    except BadRequest as error:
        raise ConfigError(f"{file} {error.message}", key) from None
    return version


def check_served_folders(config: Config, model: ModelConfig, prompt_form: str) -> None:
    asked: dict[object, str] = {}
    for path in task_folders(model.decide.tasks) if model.decide.tasks else ():
        task = read_task(path).task
        if problem := model_problem(config, model, task) or task.prompt_problem(prompt_form):
            raise ConfigError(f"{path} {problem}", _KEY)
        key = question_key(task.kind, task.question), frozenset(task.options)
        if (twin := asked.setdefault(key, path.name)) != path.name:
            raise ConfigError(f"{twin} and {path.name} ask the same question", _KEY)


def write_task(folder: Path, version: TaskVersion, more: Mapping[str, bytes] = {}) -> None:
    files = {TASK_FILE: version.task.to_json().encode(), CLASSIFIER_FILE: version.weights, **more}
    replace_folder(folder, {name: data for name, data in files.items() if data})


def check_task_folder(out: Path, overwrite: bool, *more: str) -> None:
    """`more` names the other files that may be replaced."""
    check_writable(out.with_name(f".{out.name}.probe"))
    if out.name.startswith((".", "__")):
        raise BadFile(f"a server skips a folder named {out.name}")
    held = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_file() or held - {TASK_FILE, CLASSIFIER_FILE, *more}:
        raise BadFile(f"{out} is not a task's folder; name a new one")
    if held and not overwrite:
        raise BadFile(f"{out} holds a task; pass --overwrite to replace it")
