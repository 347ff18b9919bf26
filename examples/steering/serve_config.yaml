# The starter model with one direction. docs/steering.md has the command that makes its file.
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
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          decide: {prompt: plain, readout: names}
          steering:
            directions:
              cheerful: directions/cheerful.safetensors
            defaults:
              layers: 8-24
