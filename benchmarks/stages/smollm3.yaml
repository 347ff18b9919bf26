# The server that `python -m benchmarks.stages` asks. It needs 20 GB of memory.
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: bicameral
    import_path: deployments.app:build
    args:
      version: 3
      state_dir: .bench/stages/state
      encoder: {source: sentence-transformers/all-MiniLM-L6-v2}
      models:
        - source: HuggingFaceTB/SmolLM3-3B
          engine:
            max_model_len: 2048
            kv_cache_memory_bytes: 6442450944
            max_num_seqs: 128
          max_wait_s: 3600
          decide: {max_thoughts: 80}
          steering:
            directions: {reflect: examples/steering/smollm3-reflect.safetensors}
