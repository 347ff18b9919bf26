# Every key under `args` is described in docs/configuration.md.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: bicameral
    import_path: deployments.app:build
    route_prefix: /
    args:
      version: 1
      models:
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          gpus_per_replica: auto
          engine:  # Any vLLM flag.
            max_model_len: 8192
          decide:  # What suits a very small model. From about 4B parameters, remove both.
            prompt: plain
            readout: names
