"""Which of vLLM's flags may pass through a model's `engine` key, and in what spelling."""

import json
from typing import Any

_HTTP_FLAGS = """host port uds grpc_port root_path ssl_keyfile ssl_certfile ssl_ca_certs
    ssl_cert_reqs ssl_ciphers enable_ssl_refresh uvicorn_log_level disable_uvicorn_access_log
    disable_access_log_for_endpoints allow_credentials allowed_origins allowed_methods
    allowed_headers headless api_server_count h11_max_incomplete_event_size h11_max_header_count
    enable_offline_docs disable_fastapi_docs enable_request_id_headers enable_scale_out"""
_OWNED_FLAGS = {
    **dict.fromkeys(_HTTP_FLAGS.split(), "Ray Serve and the Router own the HTTP server"),
    "api_key": "set BICAMERAL_API_KEYS in the environment",
    "model": "set source",
    "served_model_name": "set name and aliases",
    "allowed_media_domains": "set media.allowed_hosts",
    "worker_cls": "Bicameral's own worker is needed for correct reads",
    "config": "put the flags under engine",
}
SIZE_FLAGS = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
_COUNT_FLAGS = {*SIZE_FLAGS, "max_num_seqs", "max_loras"}
"""The flags that Bicameral reads too."""
_MERGED_FLAGS = {"hf_overrides", "override_generation_config"}
"""Bicameral adds keys of its own to these."""


def checked_flags(flags: dict[str, Any]) -> dict[str, Any]:
    spelled = {key.lstrip("-").replace("-", "_"): value for key, value in flags.items()}
    if len(spelled) < len(flags):
        raise ValueError("a flag is given twice, in two spellings")
    for key in spelled.keys() & _OWNED_FLAGS.keys():
        raise ValueError(f"{key} is not passed to vLLM: {_OWNED_FLAGS[key]}")
    for key in spelled.keys() & _COUNT_FLAGS:
        if type(spelled[key]) is not int or spelled[key] < 1:
            raise ValueError(f"{key} must be a whole number, at least 1")
    for key in spelled.keys() & _MERGED_FLAGS:
        if isinstance(spelled[key], str):  # As on vLLM's command line.
            spelled[key] = json.loads(spelled[key])
        if not isinstance(spelled[key], dict | None):
            raise ValueError(f"{key} must be a mapping")
    if (loras := spelled.get("lora_modules")) is not None:
        listed = loras if isinstance(loras, list) else [loras]
        spelled["lora_modules"] = list(map(_lora_module, listed))
    return spelled


def _lora_module(entry: object) -> dict[str, Any]:
    if isinstance(entry, str) and "=" in entry:
        name, _, path = entry.partition("=")
        return {"name": name, "path": path}
    if isinstance(entry, dict) and {"name", "path"} <= entry.keys():
        return entry
    raise ValueError("lora_modules takes entries of the form NAME=PATH or {name, path}")
