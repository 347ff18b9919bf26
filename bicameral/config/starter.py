"""The config that `bicameral init` writes, and that the other commands use when there is none."""

import json

from bicameral.config.hardware import serves_on_gpu
from bicameral.errors import ConfigError

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_TEMPLATE = """\
# A Ray Serve config. Every key under `args` is described in docs/configuration.md.
http_options:
  host: 127.0.0.1  # Before you open it to others, set BICAMERAL_API_KEYS in the environment.
  port: 8000

controller_options:  # For `serve run`.
  runtime_env:
    env_vars:
      RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"  # A frozen replica gives its GPU back at once.
      # A server that is starting answers 503.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.serve.starting.patch_proxy

applications:
  - name: bicameral
    import_path: deployments.app:build
    route_prefix: /
    args:
      version: 3
{parts}"""
_ENCODER_ALONE = """\
      encoder:  # With no `models`, the server answers only its tasks, and needs no vLLM.
        source: {encoder}
      # tasks: tasks  # The folder that `bicameral fit --out tasks/NAME` writes to.
"""
_ENCODER_AND_MODEL = """\
      encoder:  # For tasks that fit in seconds. Leave it out to save its memory.
        source: {encoder}
      models:  # The first is the default.
{model}\
            # tasks: tasks  # The folder that `bicameral fit --out tasks/NAME` writes to.
          gpus_per_replica: auto  # One for each rank, or none on a machine that has none.
          # autoscaling: {{min_replicas: 1, max_replicas: auto}}
          # steering: {{directions: {{reflect: directions/reflect.safetensors}}}}
"""
_STARTER_MODEL = """\
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          engine:  # Any vLLM flag.
            max_model_len: 8192
          decide:
            prompt: plain  # These two suit a very small model. From about 3B parameters,
            readout: names  # use chat and letters.
            shortlist: 5  # The encoder narrows a choice's options to so many, and weighs in.
"""
_GPU_MODEL = """\
        - source: HuggingFaceTB/SmolLM3-3B  # It can think, and needs a GPU of 12 GB.
          aliases: [smollm3]
          engine:  # Any vLLM flag.
            max_model_len: auto  # As much as the cache holds.
            enable_auto_tool_choice: true
            tool_call_parser: hermes
          decide:
            think_budget: 1024
"""
_OTHER_MODEL = """\
        - source: {source}
          engine:  # Any vLLM flag.
            max_model_len: auto  # As much as the cache holds.
          decide:
            enabled: true
            # prompt: plain  # These two suit a stock model of under about 3B parameters.
            # readout: names
"""


def config_text(source: str | None, no_model: bool = False) -> str:
    """With the starter model, with `source` in its place, or with none."""
    if no_model and source is not None:
        raise ConfigError("cannot be given with --model", "--no-model")
    if no_model:
        return _TEMPLATE.format(parts=_ENCODER_ALONE.format(encoder=_ENCODER))
    if source is None:
        model = _GPU_MODEL if serves_on_gpu() else _STARTER_MODEL
    else:
        model = _OTHER_MODEL.format(source=json.dumps(source, ensure_ascii=False))
    return _TEMPLATE.format(parts=_ENCODER_AND_MODEL.format(encoder=_ENCODER, model=model))
