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
      encoder:  # For tasks that fit in seconds. Leave it out to save its memory.
        source: sentence-transformers/all-MiniLM-L6-v2
      models:  # The first is the default.
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          engine:  # Any vLLM flag.
            max_model_len: 8192
          decide:
            prompt: plain  # These two suit a very small model. From about 3B parameters,
            readout: names  # use chat and letters.
            shortlist: 5  # The encoder narrows a choice's options to so many, and weighs in.
            # tasks: tasks  # The folder that `bicameral fit --out tasks/NAME` writes to.
          gpus_per_replica: auto  # One for each rank, or none on a machine that has none.
          # autoscaling: {min_replicas: 1, max_replicas: auto}
          # steering: {directions: {reflect: directions/reflect.safetensors}}
