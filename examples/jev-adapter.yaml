# A JEV adapter over its base model. Not run: a test builds its graph, and loads no model.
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
        - source: jev/base  # The model that adapter_config.json names, as a folder or a hub name.
          engine:
            max_model_len: 32768
          decide:
            # The folder with decision_head.json. Its parent has calibration.json.
            head: {adapter: jev/adapter_vllm}
            # calibration: jev/calibration_gold.json  # GEV advises it for answers that are acted on.
            thinking: auto
            threshold: 0.8
