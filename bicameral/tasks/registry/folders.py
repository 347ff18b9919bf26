"""Follows the folders under each model's `decide.tasks`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.errors import ConfigError
from bicameral.tasks.catalog import Entry
from bicameral.tasks.folder import CLASSIFIER_FILE, TASK_FILE, read_task, task_folders
from bicameral.tasks.version import TaskVersion

logger = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class FolderTask:
    entry: Entry
    version: TaskVersion | None
    stamp: object


class Folders:
    def __init__(self, config: Config) -> None:
        self._models = [model for model in config.models if model.decide.tasks]
        self.tasks: dict[tuple[str, str], FolderTask] = {}
        """By model and name."""

    def scan(self) -> None:
        found: dict[tuple[str, str], FolderTask] = {}
        for model in self._models:
            try:
                paths = task_folders(model.decide.tasks or Path())
            except (ConfigError, OSError):  # As when a network folder is away for a moment.
                found |= {key: task for key, task in self.tasks.items() if key[0] == model.name}
            else:
                found |= {(model.name, path.name): self._read(model, path) for path in paths}
        self.tasks = found

    def _read(self, model: ModelConfig, path: Path) -> FolderTask:
        """A folder that cannot be read keeps its last version, since it may be half copied."""
        known, stamp = self.tasks.get((model.name, path.name)), _stamp(path)
        if known and known.stamp == stamp:
            return known
        version, problem = known.version if known else None, None
        try:
            read = read_task(path)
            if _stamp(path) != stamp:
                raise ConfigError(f"{path} is being written")
            version = read
        except ConfigError as error:
            logger.warning("Cannot load a task: %s", problem := error.message)
        live = version.task.info(path.name, 1, version.digest, model.name) if version else None
        versions = {1: version.digest} if version else {}
        entry = Entry(path.name, "folder", model.name, live, versions, problem)
        return FolderTask(entry, version, stamp)


def _stamp(folder: Path) -> list[object]:
    stamp: list[object] = []
    for name in (TASK_FILE, CLASSIFIER_FILE):
        try:
            status = (folder / name).stat()
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
        except OSError:
            stamp.append(None)
    return stamp
