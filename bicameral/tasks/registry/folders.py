"""Follows the folders of tasks that the config names."""

import logging
from dataclasses import dataclass
from pathlib import Path

from bicameral.config.server import Config
from bicameral.errors import BadFile
from bicameral.tasks.catalog import Entry, task_info, uses_model
from bicameral.tasks.files import CLASSIFIER_FILE, TASK_FILE
from bicameral.tasks.folder import read_task, served_folders, task_folders
from bicameral.tasks.version import TaskVersion

logger = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class FolderTask:
    entry: Entry
    version: TaskVersion | None
    stamp: object


class Folders:
    def __init__(self, config: Config) -> None:
        self._folders = served_folders(config)
        self.tasks: dict[tuple[str | None, str], FolderTask] = {}
        """By model and name."""

    def scan(self) -> None:
        found: dict[tuple[str | None, str], FolderTask] = {}
        for model, folder in self._folders.items():
            try:
                paths = task_folders(folder)
            except (BadFile, OSError):  # As when a network folder is away for a moment.
                found |= {key: task for key, task in self.tasks.items() if key[0] == model}
            else:
                found |= {(model, path.name): self._read(model, path) for path in paths}
        self.tasks = found

    def _read(self, model: str | None, path: Path) -> FolderTask:
        """A folder that cannot be read keeps its last version, since it may be half copied."""
        known, stamp = self.tasks.get((model, path.name)), _stamp(path)
        if known and known.stamp == stamp:
            return known
        version, problem = known.version if known else None, None
        try:
            read = read_task(path)
            if _stamp(path) != stamp:
                raise BadFile(f"{path} is being written")
            if model is None and uses_model(read.task):
                raise BadFile(f"{path} uses a language model; put it in its decide.tasks")
            version = read
        except BadFile as error:
            problem = error.message
            logger.warning("Cannot load a task: %s", problem)
        live, versions = None, {}
        if version:
            versions[1] = digest = version.digest
            live = task_info(version.task, name=path.name, version=1, digest=digest, model=model)
        return FolderTask(
            Entry(path.name, "folder", model, live, versions, problem), version, stamp
        )


def _stamp(folder: Path) -> list[object]:
    stamp: list[object] = []
    for name in (TASK_FILE, CLASSIFIER_FILE):
        try:
            status = (folder / name).stat()
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
        except OSError:
            stamp.append(None)
    return stamp
