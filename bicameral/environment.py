"""The settings that keep Ray and vLLM on this machine. They must precede either's import."""

import os
from pathlib import Path

LOCAL_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Despite its name, this keeps a single node on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Under `uv run`, Ray would repackage the directory for every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def stay_local() -> None:
    """Variables that are already set keep their values."""
    for name, value in LOCAL_VARIABLES.items():
        os.environ.setdefault(name, value)
    # Without this file, Ray's dashboard asks cloud metadata addresses where it runs.
    bootstrap = Path.home() / "ray_bootstrap_config.yaml"
    if not bootstrap.exists():
        bootstrap.write_text("provider: {type: local}\n")
