# The starter model with its fitted tasks. docs/tasks.md has the command that makes one.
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
          decide:
            prompt: plain
            readout: names
            tasks: tasks
