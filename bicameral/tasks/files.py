"""The files of a task's folder, as bytes. The commands that only move a task need no more."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bicameral.data.files import check_writable, replace_folder
from bicameral.errors import BadFile

TASK_FILE = "task.json"
CLASSIFIER_FILE = "head.safetensors"
# Only `bicameral tasks push` and `pull` use these.
ROWS_FILE = "rows.jsonl"
TEST_ROWS_FILE = "test_rows.jsonl"
TEXTS_FILE = "texts.jsonl"
SETTINGS_FILE = "settings.json"


def document_of(fields: Mapping[str, Any]) -> str:
    """The text of task.json. A version's digest covers it, so its layout must not change."""
    return json.dumps(fields, ensure_ascii=False, indent=2) + "\n"


def read_files(folder: Path) -> tuple[dict[str, Any], bytes]:
    """task.json's fields, and head.safetensors, which is empty if the folder has none."""
    path = folder / TASK_FILE
    try:
        fields = json.loads(path.read_bytes())
        path = folder / CLASSIFIER_FILE
        weights = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise BadFile(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise BadFile(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadFile(f"{folder / TASK_FILE} is not a JSON object")
    return fields, weights


def write_files(
    folder: Path, document: str, weights: bytes, more: Mapping[str, bytes] = {}
) -> None:
    """Replaces the folder in one step. An empty file is left out."""
    files = {TASK_FILE: document.encode(), CLASSIFIER_FILE: weights, **more}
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
