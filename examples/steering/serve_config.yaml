# The starter model with one direction. docs/steering.md has the command that makes its file.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: bicameral
    import_path: deployments.app:build
    args:
      models:
        - source: HuggingFaceTB/SmolLM2-360M-Instruct
          aliases: [smollm2]
          decide: {prompt: plain, readout: names}
          steering:
            directions:
              cheerful: directions/cheerful.safetensors
            defaults:
              layers: 8-24
