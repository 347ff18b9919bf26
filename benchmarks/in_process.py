"""A config's first model on vLLM in this process, and results that outlive an interrupted run."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from bicameral.api.check_config import checked_config
from bicameral.backend.local_models import LocalModels
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, read_config
from bicameral.decision.reader import Reader
from bicameral.model.spec import ModelSpec


@asynccontextmanager
async def first_model(path: Path) -> AsyncIterator[tuple[ModelConfig, ModelSpec, Reader]]:
    config = checked_config(application_args(read_config(path))[0])
    model = config.models[0]
    async with AsyncExitStack() as cleanup:
        yield model, *await LocalModels(config, cleanup).language_model(model.name)


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


class Journal(dict[str, Any]):
    """A mapping that appends each new entry to a file."""

    def __init__(self, path: Path) -> None:
        path.touch()
        super().__init__((one["key"], one["value"]) for one in json_lines(path))
        self._path = path

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"key": key, "value": value}) + "\n")
