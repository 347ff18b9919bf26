# Several models on a cluster of 16 GPUs. Not run: a test builds its graph, and loads no model.
# docs/deployment.md says how to start the nodes.
http_options:
  host: 0.0.0.0
  port: 8000

applications:
  - name: bicameral
    import_path: deployments.app:build
    args:
      version: 3
      require_api_key: true
      autoscaling:
        router: {min_replicas: 2}
        system1: {min_replicas: 2}
        system2: {min_replicas: 2}
      models:
        - source: Qwen/Qwen3-8B
          gpus_per_replica: 1
          autoscaling: {min_replicas: 2, max_replicas: 6}
          decide: {thinking: auto, think_budget: 2048}
        # Two stages of four GPUs, which may be on two nodes. Loaded by its first request.
        - source: Qwen/Qwen3-235B-A22B
          engine: {tensor_parallel_size: 4, pipeline_parallel_size: 2, max_model_len: 32768}
          autoscaling: {min_replicas: 0, max_replicas: 1, downscale_delay_s: 3600}
        - source: sentence-transformers/all-MiniLM-L6-v2
          gpus_per_replica: 0.25
          autoscaling: {max_replicas: 4}
      timeouts: {load_s: 1800}
