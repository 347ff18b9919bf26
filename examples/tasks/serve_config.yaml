# The starter model with its fitted tasks. docs/tasks.md has the command that makes one.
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
      encoder:
        source: sentence-transformers/all-MiniLM-L6-v2
      models:
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          decide:
            prompt: plain
            readout: names
            tasks: tasks
