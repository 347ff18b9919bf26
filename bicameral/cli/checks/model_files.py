"""Checks that a model's files can be reached, and adds up the size of its weights."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import GatedRepoError, OfflineModeIsEnabled

from bicameral.cli.checks.result import CheckResult, failed
from bicameral.config.model import ModelConfig

_CHECK = "model access"
_WEIGHTS = ("model*.safetensors", "*.safetensors", "*.bin", "*.pt", "*.gguf")
"""In order of preference. A repository may hold the same weights in several formats."""


def check_access(model: ModelConfig) -> tuple[CheckResult, int | None]:
    """The check's result, and the bytes of the checkpoint if it can be reached."""
    try:
        sizes, place = _file_sizes(model)
    except GatedRepoError:
        remedy = "Accept its licence on huggingface.co, and set HF_TOKEN"
        return failed(_CHECK, f"{model.source} is gated", remedy), None
    except (OSError, ValueError, httpx.HTTPError) as error:
        cause = f"{model.source} is no folder, and the hub says: {str(error).splitlines()[0]}"
        remedy = "Check source, HF_TOKEN and the network, or download the model to a folder"
        return failed(_CHECK, cause, remedy), None
    totals = (sum(size for name, size in sizes.items() if fnmatch(name, kind)) for kind in _WEIGHTS)
    if (total := next(filter(None, totals), None)) is None:
        return failed(_CHECK, f"there are no weights {place}", "Check source"), None
    return CheckResult(_CHECK, "ok", f"{total / 1e9:.2f} GB of weights {place}"), total


def _file_sizes(model: ModelConfig) -> tuple[dict[str, int], str]:
    if Path(model.source).is_dir():
        return _in_folder(model.source), f"in {model.source}"
    revision, api = model.engine.get("revision"), HfApi(token=model.engine.get("hf_token"))
    try:
        files = api.model_info(model.source, revision=revision, files_metadata=True).siblings or []
    except (OfflineModeIsEnabled, httpx.TransportError):
        # vLLM would start from the cache too.
        place: dict[str, Any] = {
            "revision": revision,
            "cache_dir": model.engine.get("download_dir"),
        }
        cached = snapshot_download(model.source, local_files_only=True, **place)
        return _in_folder(cached), "in the cache"
    sizes = {file.rfilename: file.size or 0 for file in files if "/" not in file.rfilename}
    # A gated repository lists its files to anyone, and refuses only to send them.
    for name in sizes.keys() & {"config.json", "params.json"}:
        api.hf_hub_download(model.source, name, revision=revision)
    return sizes, "on the hub"


def _in_folder(folder: str) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in Path(folder).iterdir() if file.is_file()}
