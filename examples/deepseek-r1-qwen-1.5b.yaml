# ReflCtrl's settings for deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B.
# Not run: this file is checked against the config's schema only.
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
        - source: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
          aliases: [deepseek-r1-qwen-1.5b]
          engine:
            max_model_len: 18000
            tensor_parallel_size: 1
          sampling: {temperature: 0.6, top_p: 0.95, max_tokens: 16384}
          chat:
            finish_thinking: true
            return_token_ids: true
          steering:
            directions:
              reflect: intervention_direction/deepseek-r1-qwen-1.5b/gsm8k/reflect_dir.pt
              endthink: intervention_direction/deepseek-r1-qwen-1.5b/gsm8k/endthink_dir.pt
            defaults:
              # The published setting is a strength of -0.48: model "deepseek-r1-qwen-1.5b_intv=-0.48".
              layers: 6-22
              step_begin_only: true
