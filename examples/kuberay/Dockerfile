# Built from the repository's root. Not run.
FROM python:3.11-slim-bookworm

# Triton and torch.compile need a compiler, and KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir 'uv>=0.13,<0.14'

WORKDIR /app
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY bicameral bicameral
COPY deployments deployments
# Into the system's Python, because KubeRay starts Ray from a login shell, which resets PATH.
# For a config with no models, --extra server leaves vLLM out.
RUN UV_PROJECT_ENVIRONMENT=/usr/local uv sync --frozen --no-dev --no-editable --no-cache --extra gpu

# Where GKE mounts the driver's libraries and nvidia-smi.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# No usage reports, and no question to cloud metadata addresses.
RUN echo 'provider: {type: local}' > /root/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" \
    VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1
# What every node needs, as in bicameral/config/environment.py.
ENV RAY_SERVE_CONTROL_LOOP_INTERVAL_S=0.5 \
    RAY_SERVE_METRICS_EXPORT_INTERVAL_MS=2000 \
    RAY_worker_niceness=0 \
    MALLOC_ARENA_MAX=2 \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS=1 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.serve.starting.patch_proxy
