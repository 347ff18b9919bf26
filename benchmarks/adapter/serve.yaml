# Serves what `python -m benchmarks.adapter.train` wrote, beside its stock model.
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: bicameral
    import_path: deployments.app:build
    args:
      version: 3
      state_dir: .bench/adapter/state
      models:
        - name: adapted
          source: HuggingFaceTB/SmolLM2-360M-Instruct
          engine: {max_model_len: 2048}
          decide:
            head: {adapter: .bench/adapter/adapter_vllm}
        - name: stock  # As in the starter config, but for its shortlist.
          source: HuggingFaceTB/SmolLM2-360M-Instruct
          engine: {max_model_len: 2048}
          decide: {prompt: plain, readout: names}
