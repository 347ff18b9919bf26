"""What vLLM must be told about a PEFT adapter before it loads one."""

import json
from pathlib import Path

from safetensors import safe_open

from bicameral.errors import ConfigError

_VLLM_DEFAULT_RANK = 16


def adapter_rank(folder: Path) -> int:
    path = folder / "adapter_config.json"
    if not path.is_file():
        return _VLLM_DEFAULT_RANK  # A name on the hub, which vLLM fetches and checks.
    config = json.loads(path.read_bytes())
    return int(max([config["r"], *(config.get("rank_pattern") or {}).values()]))


def adapter_targets(folder: Path) -> set[str]:
    """The names of the modules that an adapter changes, none of them a routed expert."""
    path = folder / "adapter_model.safetensors"
    if not path.is_file():
        raise ConfigError(f"needs {path}, which is missing", "decide.head.no_moe_lora")
    with safe_open(path, framework="pt") as tensors:
        modules = {key.partition(".lora_")[0] for key in tensors.keys() if ".lora_" in key}  # noqa: SIM118
    if any("experts" in module.split(".") for module in modules):
        raise ConfigError(f"{folder} does change routed experts", "decide.head.no_moe_lora")
    return {module.rpartition(".")[2] for module in modules}
