# SmolLM3-3B, a reasoning model that runs on a CPU with 16 GB of memory, or on any GPU of 12 GB.
http_options:
  host: 127.0.0.1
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
    args:
      version: 3
      models:
        - source: HuggingFaceTB/SmolLM3-3B
          aliases: [smollm3]
          engine:
            max_model_len: 4096
            kv_cache_memory_bytes: 1073741824  # About 7,000 tokens on a CPU. Remove it on a GPU.
            enable_auto_tool_choice: true
            tool_call_parser: hermes
          decide: {think_budget: 512}
          steering:
            # docs/models.md has the command that made this file.
            directions: {cheerful: examples/steering/smollm3-cheerful.safetensors}
            defaults: {layers: 10-26}
