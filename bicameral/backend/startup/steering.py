"""Checks a model's steering files at start-up, and hands their names to the worker."""

from dataclasses import asdict, replace

from vllm.config import VllmConfig

from bicameral.chat.options import WORKER_KEY
from bicameral.config.model import ModelConfig
from bicameral.config.steering import SteeringConfig
from bicameral.errors import ConfigError
from bicameral.model.spec import SteeringCatalog
from bicameral.steering.assets import Assets, Shape, check_defaults, load_assets


def set_up_steering(model: ModelConfig, engine: VllmConfig) -> SteeringCatalog:
    config, parallel = model.steering, engine.parallel_config
    if engine.speculative_config and config.nowait:
        raise ConfigError("cannot work with speculative decoding", "steering.nowait")
    assets = load_assets(config, _shape(engine))
    assets.check_owner(model.own_names)
    catalog = assets.catalog(adaptive=parallel.pipeline_parallel_size == 1)
    catalog = replace(catalog, nowait=not engine.speculative_config)
    check_defaults(config, catalog)
    if not (assets.directions or assets.heads):
        return catalog

    # Each of these makes a layer see other rows than the step's tokens, in order.
    unsupported = {
        "speculative_config": engine.speculative_config,
        "enable_dbo": parallel.use_ubatching,
        "kv_sharing_fast_prefill": engine.cache_config.kv_sharing_fast_prefill,
        "prefill_context_parallel_size": parallel.prefill_context_parallel_size > 1,
        "pipeline_parallel_size": assets.probe and not catalog.adaptive,
    }
    for flag in (flag for flag, is_set in unsupported.items() if is_set):
        raise ConfigError("cannot be combined with these steering settings", f"engine.{flag}")
    # vLLM keys its compile cache by this too, so a graph is never reused with other hooks.
    engine.additional_config[WORKER_KEY]["steering"] = {
        "config": config.model_dump(mode="json", exclude_unset=True),
        "hooked": _hooked(assets),
    }
    return catalog


def assets_in_worker(engine: VllmConfig) -> tuple[SteeringConfig, Assets] | None:
    if (given := engine.additional_config[WORKER_KEY].get("steering")) is None:
        return None
    config = SteeringConfig.model_validate(given["config"])
    assets = load_assets(config, _shape(engine))
    if _hooked(assets) != given["hooked"]:
        raise ConfigError("a worker's copy of these files differs from the Engine's", "steering")
    return config, assets


def _shape(engine: VllmConfig) -> Shape:
    model = engine.model_config
    heads = model.model_arch_config.total_num_attention_heads
    return Shape(model.get_total_num_hidden_layers(), model.get_hidden_size(), heads)


def _hooked(assets: Assets) -> str:
    heads = {layer: sorted(chosen) for layer, chosen in assets.heads.items()}
    return repr((asdict(assets.catalog(adaptive=True)), heads))
