# The server that `python -m benchmarks.learning` asks.
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: bicameral
    import_path: deployments.app:build
    args:
      version: 3
      state_dir: .bench/learning/state
      encoders:
        - {name: minilm, source: sentence-transformers/all-MiniLM-L6-v2}
        - {name: mpnet, source: sentence-transformers/all-mpnet-base-v2}
        - {name: both, combine: [minilm, mpnet]}
