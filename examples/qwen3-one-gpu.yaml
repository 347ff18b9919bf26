# Qwen3 on one GPU of 24 GB or more. Not run: a test builds its graph, and loads no model.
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
        - source: Qwen/Qwen3-8B
          aliases: [qwen3]
          engine:
            max_model_len: 16384
            enable_auto_tool_choice: true
            tool_call_parser: hermes
          decide: {thinking: auto, think_budget: 2048}
