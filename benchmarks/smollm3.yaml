# SmolLM3-3B for the benchmarks that load it in their own process. It needs 20 GB of memory.
applications:
  - import_path: deployments.app:build
    args:
      version: 2
      models:
        - source: HuggingFaceTB/SmolLM3-3B
          cpu_weights: float32  # Faster than 16 bits in large batches.
          engine:
            max_model_len: 2048
            kv_cache_memory_bytes: 4831838208
            max_num_seqs: 128
